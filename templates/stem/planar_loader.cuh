#pragma once

#include "common/column_walk.cuh"
#include "common/math.cuh"
#include "ptx/async_copy.cuh"
#include "ptx/convert.cuh"
#include "stem/slices.cuh"

// For a channels-first input, perhaps of another type. The padding arrives as zeros.
// raw is [patch_height][channels][raw_vectors][16 bytes].
inline constexpr int kSourceBytes = P::source_format == Format::f32 ? 4 : 2;
inline constexpr int kVectorValues = 16 / kSourceBytes;
inline constexpr int kRawRowBytes = 16 * P::raw_vectors;

template <bool kIsAligned>
__device__ __forceinline__ void copy_planes(Address raw, const Element* input, Place corner) {
  walk_columns<P::patch_height, P::channels * P::raw_vectors, 128>(threadIdx.x, [&](u32 place, u32 first_row) {
    const int channel = place / P::raw_vectors,
              x = (corner.x & -kVectorValues) + place % P::raw_vectors * kVectorValues;
    const Index first =
        ((Index(corner.image) * P::channels + channel) * P::height + corner.y + int(first_row)) * P::width + x;
    return [=](int step) {
      const u32 row = first_row + step;
      const Address to = raw + row * P::channels * kRawRowBytes + 16 * place;
      const char* from =
          reinterpret_cast<const char*>(input) + (long long)(first + Index(step) * P::width) * kSourceBytes;
      const auto exists = [&](int i) { return within(corner.y + row, P::height) && within(x + i, P::width); };
      if constexpr (kIsAligned) return copy_or_zero<16>(to, from, exists(0));
#pragma unroll 1
      for (int i = 0; i < kVectorValues && !kIsAligned; ++i)
        copy_or_zero<kSourceBytes>(to + i * kSourceBytes, from + i * kSourceBytes, exists(i));
    };
  });
}

// Rows that are not whole vectors come a value at a time.
__device__ __forceinline__ void request_rows(Address raw, const Element* input, int, Place corner) {
  P::width % kVectorValues == 0 ? copy_planes<true>(raw, input, corner) : copy_planes<false>(raw, input, corner);
  commit_copies();
}

// The level of x less the zero point, though that of an 8-bit float is not yet rounded. NaN is level 0 in s8.
__device__ __forceinline__ float steps_of(float x) {
  const float steps = divided_by_constant(x, P::level_step);
  if constexpr (P::level_format != Format::s8) return steps;
  return x == x ? fminf(fmaxf(fast_round(steps), -128 - P::zero_point), 127 - P::zero_point) : -P::zero_point;
}

// Two operands from the bits of two of the input's values, which may have to be quantised first.
__device__ __forceinline__ u32 operand_pair(u32 low, u32 high) {
  const float first = to_float<P::source_format>(low), second = to_float<P::source_format>(high);
  if constexpr (P::level_format == P::format) {
    return P::source_format == P::format ? low | high << 16 : narrow_pair<P::format, false>(first, second);
  } else if constexpr (P::level_format == Format::s8) {
    return narrow_pair<P::format, false>(steps_of(first), steps_of(second));
  } else {
    return float8_to_halves<P::level_format>(narrow_pair<P::level_format, false>(steps_of(first), steps_of(second)));
  }
}

// Interleaves the channels, and spreads the rows over the planes.
__device__ __forceinline__ void repack_rows(Address patch, Address raw, Place corner) {
  walk_columns<P::patch_height, P::plane_pixels, 128>(threadIdx.x, [&](u32 pixel, u32 first_row) {
    return [=](int step) {
      const u32 row = first_row + step;
      const Address run = raw + row * P::channels * kRawRowBytes +
                          kSourceBytes * ((corner.x & (kVectorValues - 1)) + pixel * P::stride_x);
      u32 values[kSpan];
#pragma unroll
      for (int i = 0; i < smaller(kSpan, kWindow); ++i) {
        values[i] =
            load_shared<kSourceBytes>(run + i % P::channels * kRawRowBytes + i / P::channels * kSourceBytes).words[0];
      }
#pragma unroll
      for (int plane = 0; plane < P::planes; ++plane) {
        const Slice slice = plane_slice(plane);
        const auto value = [&](int i) { return i < slice.count ? values[slice.offset % kSpan + i] : 0; };
        Packed<16> pairs;
#pragma unroll
        for (int i = 0; i < 4; ++i)
          pairs.words[i] = 2 * i < slice.count ? operand_pair(value(2 * i), value(2 * i + 1)) : 0;
        store_shared<16>(patch + row * kPatchRowBytes + plane * kPlaneBytes + 16 * pixel, pairs);
      }
    };
  });
}
