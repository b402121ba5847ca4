#pragma once

#include "fused/partial_moments.cuh"
#include "hopper/panel.cuh"

// A thread's sums over some pixels, for two channels in each half of its warp's 16.
struct ThreadMoments {
  float shifts[4] = {}, sums[4] = {}, squares[4] = {}, count = 0;

  // `exists(row)` says whether a row of the panel is a pixel of the image.
  template <class Exists>
  __device__ __forceinline__ void add_rows(const Panel& panel, u32 lane, u32 first_column, Exists exists) {
#pragma unroll 4
    for (u32 first = 0; first < OutputRows::kCount; first += 16) {
      u32 pairs[4];
      load_matrices<4>(pairs, panel.at(min(first + lane / 16 * 8 + lane % 8, u32(OutputRows::kCount - 1)),
                                       first_column + lane / 8 % 2 * 8));
#pragma unroll
      for (int lower = 0; lower < 2; ++lower) {
        const u32 row = first + 8 * lower + lane / 4;
        const bool counts = (OutputRows::kCount % 16 == 0 || row < OutputRows::kCount) && exists(row);
        const Floats<4> values = unpack<P::out_format, 4>(Packed<8>{{pairs[2 * lower], pairs[2 * lower + 1]}});
        count += counts;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float distance = counts ? values.at[i] - shifts[i] : 0;
          sums[i] += distance;
          if constexpr (P::with_variance) squares[i] += distance * distance;
        }
      }
    }
  }
};

// Adds up the eight threads that have the same channels. Each is left with the channel `lane / 8` of its four.
__device__ __forceinline__ float warp_total(const float (&values)[4], u32 lane) {
  const auto merge = [lane](int bit, float first, float second) {
    return (lane & bit ? second : first) + __shfl_xor_sync(~0u, lane & bit ? first : second, bit);
  };
  const float half = merge(8, merge(16, values[0], values[2]), merge(16, values[1], values[3]));
  return half + __shfl_xor_sync(~0u, half, 4);
}

// Sums a finished panel over its pixels, which are of one image. A warp takes 16 channels. No thread leaves early,
// since the compiler would then keep the multiplies' descriptors in slower registers.
__device__ __forceinline__ void summarise(const Tensors& tensors, const Consumer& consumer, const Destination& to,
                                          const Panel& panel) {
  const u32 thread = opaque(consumer.thread), lane = thread % 32;
  const u32 first_column = min(thread / 32 * 16, u32(P::panel_filters - 16));
  const auto column_of = [&](u32 i) { return first_column + i / 2 * 8 + lane % 4 * 2 + i % 2; };
  const auto shift_of = [&](u32 i) {
    return P::with_variance ? to_float<P::out_format>(load_shared<2>(panel.at(0, column_of(i))).words[0]) : 0;
  };
  ThreadMoments own;
#pragma unroll
  for (int i = 0; i < 4; ++i) own.shifts[i] = shift_of(i);
  float count = OutputRows::kCount;
  if (to.rows.pixel(OutputRows::kCount - 1) >= 0) {
    own.add_rows(panel, lane, first_column, [](u32) { return true; });
  } else {
    own.add_rows(panel, lane, first_column, [&](u32 row) { return to.rows.pixel(row) >= 0; });
    count = warp_total({own.count, own.count, own.count, own.count}, lane);
  }
  // The shift of a part without pixels may be anything.
  const PartialMoments total = {count, count > 0 ? shift_of(lane / 8) : 0, warp_total(own.sums, lane),
                                P::with_variance ? warp_total(own.squares, lane) : 0};
  const int filter = panel.first_filter() + column_of(lane / 8);
  if (lane % 8 < 4 && thread / 32 * 16 < P::panel_filters && filter < kGroupFilters &&
      to.part < P::batch * P::image_parts)
    reinterpret_cast<PartialMoments*>(tensors.partial_moments)[(long long)to.part * kGroupFilters + filter] = total;
}
