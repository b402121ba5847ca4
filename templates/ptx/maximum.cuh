#pragma once

#include "common/types.cuh"

// The larger of each of the values that two words hold. NaN wins. Needs sm_80.
template <Format kFormat = P::format>
__device__ __forceinline__ u32 larger_of_each(u32 a, u32 b) {
  if constexpr (kFormat == Format::f16) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else if constexpr (kFormat == Format::bf16) {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.f32 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

// The same for pairs of signed 16-bit integers. Needs sm_90.
__device__ __forceinline__ u32 larger_of_each_short(u32 a, u32 b) {
  asm("max.s16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// The smaller of each, for 16-bit operands.
template <Format kFormat>
__device__ __forceinline__ u32 smaller_of_each(u32 a, u32 b) {
  if constexpr (kFormat == Format::f16) {
    asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}
