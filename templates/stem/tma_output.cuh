#pragma once

#include "ptx/barrier.cuh"
#include "ptx/tma.cuh"
#include "stem/tiles.cuh"

struct RowWriter {
  const Tensors& tensors;
  int first_filter;

  __device__ __forceinline__ void begin(u32) const {}

  // Stores a [n pixels][64 filters] panel that all threads have just written, by TMA. The other panel is then free.
  __device__ __forceinline__ void store(Address panel, Place first) const {
    fence_async_proxy();
    finish();
    __syncthreads();
    if (threadIdx.x == 0) {
      store_box(tensors.output_map, panel, {first_filter, first.x, first.y, first.image});
      commit_stores();
    }
  }

  // Waits until no store reads shared memory.
  __device__ __forceinline__ void finish() const {
    if (threadIdx.x == 0) wait_for_stores<0>();
  }
};
