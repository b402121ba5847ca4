#pragma once

#include "common/values.cuh"
#include "ptx/maximum.cuh"

// The GPU can transpose and compare pairs of 16 bits, but not of 8. So an 8-bit output has a *wide* form that keeps
// its value and its order: f16 for a float, and for s8 the upper byte of an integer. A 16-bit output is its own.
inline constexpr Format kWideFormat = P::out_format == Format::bf16 ? Format::bf16 : Format::f16;

// Twice the lowest wide value.
inline constexpr u32 kLowestPair = P::out_format == Format::s8   ? 0x80008000
                                   : kWideFormat == Format::bf16 ? 0xFF80FF80
                                                                 : 0xFC00FC00;

// Of the first two outputs in a word.
__device__ __forceinline__ u32 wide_pair(u32 outputs) {
  if constexpr (kOutBytes == 2) return outputs;
  return float8_to_halves < P::out_format == Format::e4m3 ? Format::e4m3 : Format::e5m2 > (outputs);
}

__device__ __forceinline__ Packed<16> widened_outputs(const Outs<8>& outputs) {
  Packed<16> wide;
#pragma unroll
  for (int i = 0; i < 4; ++i) wide.words[i] = wide_pair(outputs.words[i * kOutBytes / 2] >> i * kOutBytes % 2 * 16);
  return wide;
}

__device__ __forceinline__ Outs<8> narrowed_outputs(const Packed<16>& wide) {
  if constexpr (P::out_format == Format::e4m3) return pack<false>(unpack<Format::f16, 8>(wide));
  Outs<8> outputs;
#pragma unroll
  for (int i = 0; i < 2 * kOutBytes; ++i) {
    outputs.words[i] =
        kOutBytes == 2 ? wide.words[i] : __byte_perm(wide.words[2 * i % 4], wide.words[2 * i % 4 + 1], 0x7531);
  }
  return outputs;
}

// Of each of eight wide outputs. NaN wins.
__device__ __forceinline__ Packed<16> larger(Packed<16> a, const Packed<16>& b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (P::out_format == Format::s8) {
      a.words[i] = larger_of_each_short(a.words[i], b.words[i]);
    } else {
      a.words[i] = larger_of_each<kWideFormat>(a.words[i], b.words[i]);
    }
  }
  return a;
}
