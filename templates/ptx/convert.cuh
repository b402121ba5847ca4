#pragma once

#include "common/types.cuh"

// Two 8-bit floats, from the low half of a word, as f16.
template <Format kFormat>
__device__ __forceinline__ u32 float8_to_halves(u32 pair) {
  u32 halves = __byte_perm(pair, 0, 0x1404);  // e5m2 is the upper half of f16
  if constexpr (kFormat == Format::e4m3)
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<unsigned short>(pair)));
  return halves;
}

// One of a word's four s8 values. A conversion would run at an eighth of the speed of arithmetic, so the byte is added
// to the bits of a float whose last digit is worth 1.
__device__ __forceinline__ float byte_to_float(u32 word, int which) {
  constexpr float kUnits = 0x1.8p23f;
  return __uint_as_float(__dp4a(int(word), 1 << 8 * which, int(__float_as_uint(kUnits)))) - kUnits;
}

// The value in the low bits.
template <Format kFormat>
__device__ __forceinline__ float to_float(u32 bits) {
  float value;
  if constexpr (kFormat == Format::f16) {
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<unsigned short>(bits)));
  } else if constexpr (kFormat == Format::e4m3) {
    value = to_float<Format::f16>(float8_to_halves<kFormat>(bits));
  } else if constexpr (kFormat == Format::e5m2) {
    value = to_float<Format::f16>(bits << 8);
  } else if constexpr (kFormat == Format::s8) {
    value = byte_to_float(bits, 0);
  } else {
    value = __uint_as_float(kFormat == Format::bf16 ? bits << 16 : bits);
  }
  return value;
}

// Both halves of a word, without a shift.
__device__ __forceinline__ Floats<2> widen_halves(u32 pair) {
  Floats<2> values;
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
      : "=f"(values.at[0]), "=f"(values.at[1])
      : "r"(pair));
  return values;
}

// Whether narrow_pair can apply ReLU at no cost.
inline constexpr bool kRoundingClamps = kOutBytes == 1 || (P::arch >= 80 && kOutBytes == 2);

// Rounds two values to s8, with saturation, and puts the low half of `above` over them. From sm_80 on, ptxas makes one
// instruction of all this.
template <bool kRelu>
__device__ __forceinline__ u32 narrow_to_bytes(float low, float high, u32 above) {
  asm("{.reg .s32 low, high; cvt.rni.s32.f32 low, %1; cvt.rni.s32.f32 high, %2; "
      "cvt.pack.sat.s8.s32.b32 %0, high, low, %0;}"
      : "+r"(above)
      : "f"(kRelu ? fmaxf(low, 0) : low), "f"(kRelu ? fmaxf(high, 0) : high));
  return above;
}

// Rounds two outputs of one or two bytes to nearest, and packs them. 8-bit types saturate. NaN stays NaN, also if
// `kRelu`, or becomes 0 in s8.
template <Format kFormat, bool kRelu>
__device__ __forceinline__ u32 narrow_pair(float low, float high) {
  u32 pair;
  unsigned short first, second;
  if constexpr (kFormat == Format::s8) {
    pair = narrow_to_bytes<kRelu>(low, high, 0);
  } else if constexpr (kFormat == Format::e4m3 && kRelu) {
    asm("cvt.rn.satfinite.relu.e4m3x2.f32 %0, %1, %2;" : "=h"(first) : "f"(high), "f"(low));
    pair = first;
  } else if constexpr (kFormat == Format::e5m2 && kRelu) {
    asm("cvt.rn.satfinite.relu.e5m2x2.f32 %0, %1, %2;" : "=h"(first) : "f"(high), "f"(low));
    pair = first;
  } else if constexpr (kFormat == Format::e4m3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(first) : "f"(high), "f"(low));
    pair = first;
  } else if constexpr (kFormat == Format::e5m2) {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(first) : "f"(high), "f"(low));
    pair = first;
  } else if constexpr (kFormat == Format::bf16 && kRelu) {
    asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else if constexpr (kFormat == Format::bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else if constexpr (P::arch < 80) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(first) : "f"(low));
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(second) : "f"(high));
    pair = first | u32(second) << 16;
  } else if constexpr (kRelu) {
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}
