#pragma once

#include "ptx/arithmetic.cuh"

// The functions that generated code calls, beyond CUDA's own. src/space/scalar_code.cpp chooses among them.

__device__ __forceinline__ float exact_sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

__device__ __forceinline__ float fast_sigmoid(float x) {
  return approximate_reciprocal(1.0f + approximate_exp2(-1.44269504f * x));
}

__device__ __forceinline__ float exact_gelu(float x) { return 0.5f * x * erfcf(-0.70710678f * x); }

// gelu(x) = x * Phi(x), and the logarithm of Phi's tail is nearly a polynomial. This minimax fit is within 6e-7 of GELU
// everywhere, and needs one special function where a sigmoid needs two.
__device__ __forceinline__ float fast_gelu(float x) {
  const float a = fabsf(x);
  float log2_tail = fmaf(-0.000495746563f, a, 0.00725317947f);
  log2_tail = fmaf(log2_tail, a, -0.052281499f);
  log2_tail = fmaf(log2_tail, a, -0.459459766f);
  log2_tail = fmaf(log2_tail, a, -1.15104706f);
  const float tail = approximate_exp2(fmaf(log2_tail, a, -1.0f));
  return x * (x < 0 ? tail : 1 - tail);
}

// x / divisor, for a constant of moderate size. One correction by the remainder rounds it as a division would, which is
// many times slower where x is 0.
__device__ __forceinline__ float divided_by_constant(float x, float divisor) {
  const float reciprocal = 1 / divisor, rough = x * reciprocal;
  const float corrected = fmaf(fmaf(-rough, divisor, x), reciprocal, rough);
  return corrected == corrected && rough != 0 ? corrected : rough;
}

// Two additions, where rintf runs at an eighth of their speed. Beyond 2^22 it may be a unit or two off.
__device__ __forceinline__ float fast_round(float x) { return x + 0x1.8p23f - 0x1.8p23f; }

// Conversions are as slow as rintf. After that same addition, a float's low bits are the integer.
inline constexpr int kBitsOfWholeZero = 0x4B400000;

// For integers within 2^22 of zero.
__device__ __forceinline__ float small_to_float(int x) { return __uint_as_float(kBitsOfWholeZero + x) - 0x1.8p23f; }

// Rounds, adds the zero point and saturates. NaN is level 0.
__device__ __forceinline__ int s8_level(float steps, int zero_point) {
  const float bounded = fminf(fmaxf(steps, -128 - zero_point), 127 - zero_point);
  return steps == steps ? int(__float_as_uint(bounded + 0x1.8p23f)) - kBitsOfWholeZero + zero_point : 0;
}

__device__ __forceinline__ long long truncated(float x) {
  return x != x ? 0 : x >= 0x1p63f ? 0x7FFFFFFFFFFFFFFF : x <= -0x1p63f ? -0x7FFFFFFFFFFFFFFF - 1 : (long long)x;
}

template <class Integer>
__device__ __forceinline__ Integer floor_quotient(Integer value, Integer divisor) {
  return value / divisor - (value % divisor < 0);
}

template <class Integer>
__device__ __forceinline__ Integer floor_remainder(Integer value, Integer divisor) {
  return value % divisor + (value % divisor < 0 ? divisor : 0);
}

__device__ __forceinline__ long long integer_quotient(long long a, long long b) {
  return b == 0 ? 0 : b == -1 ? (long long)(0ull - a) : a / b;
}

__device__ __forceinline__ long long integer_power(long long base, long long exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  unsigned long long power = 1, square = base;
  for (unsigned long long bits = exponent; bits != 0; bits /= 2, square *= square) power *= bits % 2 != 0 ? square : 1;
  return power;
}
