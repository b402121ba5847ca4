#pragma once

#include "ptx/convert.cuh"

// Widens `kCount` packed values.
template <Format kFormat, int kCount, int kBytes>
__device__ __forceinline__ Floats<kCount> unpack(const Packed<kBytes>& bits) {
  constexpr int kEach = kBytes / kCount;
  Floats<kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const u32 word = bits.words[i * kEach / 4];
    if constexpr (kFormat == Format::s8) {
      values.at[i] = byte_to_float(word, i % 4);
    } else if constexpr (kEach == 1 && kCount > 1) {
      values.at[i] = widen_halves(float8_to_halves<kFormat>(word >> i / 2 % 2 * 16)).at[i % 2];
    } else {
      values.at[i] = kFormat == Format::f16 && kCount > 1 ? widen_halves(word).at[i % 2]
                                                          : to_float<kFormat>(word >> i * kEach % 4 * 8);
    }
  }
  return values;
}

template <int kCount>
using Outs = Packed<kCount * kOutBytes>;

template <bool kRelu, int kCount>
__device__ __forceinline__ Outs<kCount> pack(const Floats<kCount>& values) {
  Outs<kCount> bits = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kOutBytes == 4) {
      bits.words[i] = __float_as_uint(values.at[i]);
    } else if constexpr (P::out_format == Format::s8 && kCount % 4 == 0) {
      const float* four = values.at + i / 4 * 4;
      bits.words[i / 4] = narrow_to_bytes<kRelu>(four[0], four[1], narrow_to_bytes<kRelu>(four[2], four[3], 0));
    } else if (i % 2 == 0) {
      const u32 pair = narrow_pair<P::out_format, kRelu>(values.at[i], values.at[smaller(i + 1, kCount - 1)]);
      bits.words[i * kOutBytes / 4] |= pair << i * kOutBytes % 4 * 8;
    }
  }
  return bits;
}

__device__ __forceinline__ u32 bits_of(Sum sum) {
  return P::format == Format::s8 ? u32(int(sum)) : __float_as_uint(sum);
}

__device__ __forceinline__ Sum sum_from(u32 bits) {
  return P::format == Format::s8 ? Sum(int(bits)) : Sum(__uint_as_float(bits));
}
