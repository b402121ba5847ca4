#pragma once

#include "ptx/barrier.cuh"
#include "ptx/tma.cuh"

// Waits until no store reads shared memory.
__device__ __forceinline__ void finish_rows() {
  if (threadIdx.x == 0) wait_for_stores<0>();
}

// Stores a [n pixels][64 filters] panel that all threads have just written, by TMA. The other panel is then free.
__device__ __forceinline__ void store_row(const Tensors& tensors, Address panel, Place first, int first_filter) {
  fence_async_proxy();
  finish_rows();
  __syncthreads();
  if (threadIdx.x == 0) {
    store_box(tensors.output_map, panel, {first_filter, first.x, first.y, first.image});
    commit_stores();
  }
}
