#pragma once

// These take one instruction each, are good to about 22 bits, and take subnormal numbers for zero.
__device__ __forceinline__ float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float approximate_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// a * b + c for each half of the words, in the operands' type.
__device__ __forceinline__ u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  if constexpr (P::format == Format::bf16) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

// Comparisons, unlike fmaxf and fminf, keep a NaN.
__device__ __forceinline__ float larger_or_nan(float a, float b) {
  if constexpr (P::arch < 80) {
    return a > b || a != a ? a : b;
  } else {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
}

__device__ __forceinline__ float smaller_or_nan(float a, float b) {
  if constexpr (P::arch < 80) {
    return a < b || a != a ? a : b;
  } else {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
}

// (bits & mask) ^ flips in one instruction. With two constants, the compiler would take two.
__device__ __forceinline__ u32 masked_and_flipped(u32 bits, u32 mask, u32 flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(bits) : "r"(mask), "r"(flips));
  return bits;
}
