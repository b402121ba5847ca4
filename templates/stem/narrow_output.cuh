#pragma once

#include "common/swizzle.cuh"
#include "common/wide_outputs.cuh"
#include "ptx/memory.cuh"
#include "stem/tiles.cuh"

struct RowWriter {
  const Tensors& tensors;
  int first_filter;

  __device__ __forceinline__ void begin(u32) const {}

  // Stores a [n pixels][64 filters] panel that all threads have just written, as 8-bit outputs.
  __device__ __forceinline__ void store(Address panel, Place first) const {
    constexpr u32 kLanes = smaller(64, kGroupFilters) / 8, kEach = ceil_div(P::n * kLanes, 128);
    __syncthreads();
    const Index first_pixel = (Index(first.image) * P::out_height + first.y) * P::out_width + first.x;
    Packed<16> wide[kEach];
#pragma unroll
    for (u32 i = 0; i < kEach; ++i) {
      const u32 item = threadIdx.x + 128 * i;
      wide[i] = load_shared<16>(panel + swizzled<128>(min(item / kLanes, u32(P::n - 1)), item % kLanes * 16));
    }
#pragma unroll
    for (u32 i = 0; i < kEach; ++i) {
      const u32 item = threadIdx.x + 128 * i;
      const int x = item / kLanes, filter = first_filter + item % kLanes * 8;
      if (x < P::n && first.x + x < P::out_width && filter < kGroupFilters)
        store_global(tensors.output + output_offset(0, first_pixel + x, filter), narrowed_outputs(wide[i]));
    }
  }

  __device__ __forceinline__ void finish() const {}
};
