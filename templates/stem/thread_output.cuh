#pragma once

#include "common/row_store.cuh"
#include "common/swizzle.cuh"
#include "stem/tiles.cuh"

struct RowWriter {
  const Tensors& tensors;
  int first_filter;

  __device__ __forceinline__ void begin(u32) const {}

  // Stores a [n pixels][64 filters] panel that all threads have just written, with ordinary instructions.
  __device__ __forceinline__ void store(Address panel, Place first) const {
    __syncthreads();
    const Index first_pixel = (Index(first.image) * P::out_height + first.y) * P::out_width + first.x;
    __builtin_assume(first_pixel >= 0);
    RowTransfer<P::n, smaller(64, kGroupFilters), 128>{0, first_filter, threadIdx.x}.store(
        tensors.output, [&](u32 pixel, u32 column) { return panel + swizzled<128>(pixel, 2 * column); },
        [&](u32 x) { return P::out_width % P::n == 0 || first.x + x < P::out_width ? first_pixel + Index(x) : -1; });
  }

  __device__ __forceinline__ void finish() const {}
};
