#pragma once

#include "common/row_store.cuh"
#include "common/swizzle.cuh"

// Stores a [n pixels][64 filters] panel that all threads have just written, with ordinary instructions.
__device__ __forceinline__ void store_row(const Tensors& tensors, Address panel, Place first, int first_filter) {
  __syncthreads();
  const Index first_pixel = (Index(first.image) * P::out_height + first.y) * P::out_width + first.x;
  __builtin_assume(first_pixel >= 0);
  RowTransfer<P::n, smaller(64, kGroupFilters), 128>{0, first_filter, threadIdx.x}.store(
      tensors.output, [&](u32 pixel, u32 column) { return panel + swizzled<128>(pixel, 2 * column); },
      [&](u32 x) { return P::out_width % P::n == 0 || first.x + x < P::out_width ? first_pixel + Index(x) : -1; });
}

__device__ __forceinline__ void finish_rows() {}
