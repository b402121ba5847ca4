#pragma once

#include "common/types.cuh"

// The images of a call, or the rows of a GEMM's A. A kernel with a dynamic batch may be given fewer than P::batch.
__device__ __forceinline__ int images_of(const Tensors& tensors) { return P::dynamic_batch ? tensors.batch : P::batch; }

struct TileCount {
  u32 count;
};
