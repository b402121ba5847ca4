#pragma once

#include "ptx/convert.cuh"
#include "ptx/memory.cuh"

__device__ __forceinline__ void store_moment(char* moments, long long index, float value) {
  if constexpr (P::moments_format == Format::f32) {
    store_global<4>(moments + 4 * index, {{__float_as_uint(value)}});
  } else {
    store_global<2>(moments + 2 * index, {{narrow_pair<P::moments_format, false>(value, value)}});
  }
}
