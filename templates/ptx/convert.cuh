#pragma once

#include "common/types.cuh"

__device__ __forceinline__ float to_float(Half half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

__device__ __forceinline__ Half to_half(float value) {
  Half half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

__device__ __forceinline__ float2 to_floats(u32 pair) {
  float2 values;
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
      : "=f"(values.x), "=f"(values.y)
      : "r"(pair));
  return values;
}

// Rounds two values and packs them, clamping at zero if `kRelu`. NaN stays NaN.
template <bool kRelu>
__device__ __forceinline__ u32 to_halves(float low, float high) {
  u32 pair;
  if constexpr (P::arch < 80) {
    pair = to_half(kRelu && low < 0 ? 0 : low) | u32(to_half(kRelu && high < 0 ? 0 : high)) << 16;
  } else if constexpr (kRelu) {
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}
