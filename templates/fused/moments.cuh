#pragma once

#include "fused/partial_moments.cuh"
#include "hopper/panel.cuh"

// Sums a finished panel over its pixels, which are of one image. A warp takes 16 channels, 16 pixels at a time.
__device__ __forceinline__ void summarise(const Tensors& tensors, const Consumer& consumer, const Destination& to,
                                          const Panel& panel) {
  const u32 thread = opaque(consumer.thread), lane = thread % 32, first_column = thread / 32 * 16;
  if (first_column >= P::panel_filters || to.part >= P::batch * P::image_parts) return;
  const bool is_whole = to.rows.pixel(OutputRows::kCount - 1) >= 0;
  // A thread has two channels in each half of the 16.
  float shifts[4] = {}, sums[4] = {}, squares[4] = {}, count = 0;
#pragma unroll
  for (int i = 0; i < 4 && P::with_variance; ++i) {
    shifts[i] =
        to_float<P::out_format>(load_shared<2>(panel.at(0, first_column + i / 2 * 8 + lane % 4 * 2 + i % 2)).words[0]);
  }
#pragma unroll 4
  for (u32 first = 0; first < OutputRows::kCount; first += 16) {
    u32 pairs[4];
    load_matrices<4>(pairs, panel.at(min(first + lane / 16 * 8 + lane % 8, u32(OutputRows::kCount - 1)),
                                     first_column + lane / 8 % 2 * 8));
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const u32 row = first + 8 * lower + lane / 4;
      if (is_whole ? row >= OutputRows::kCount : row >= OutputRows::kCount || to.rows.pixel(row) < 0) continue;
      const Floats<4> values = unpack<P::out_format, 4>(Packed<8>{{pairs[2 * lower], pairs[2 * lower + 1]}});
      count += 1;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float distance = P::with_variance ? values.at[i] - shifts[i] : values.at[i];
        sums[i] += distance;
        if constexpr (P::with_variance) squares[i] += distance * distance;
      }
    }
  }
#pragma unroll
  for (int other = 4; other < 32; other *= 2) {
    count += __shfl_xor_sync(~0u, count, other);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums[i] += __shfl_xor_sync(~0u, sums[i], other);
      if constexpr (P::with_variance) squares[i] += __shfl_xor_sync(~0u, squares[i], other);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int filter = panel.first_filter() + first_column + i / 2 * 8 + lane * 2 + i % 2;
    if (lane >= 4 || filter >= kGroupFilters) continue;
    // The shift of a part without pixels may be anything.
    reinterpret_cast<PartialMoments*>(tensors.partial_moments)[(long long)to.part * kGroupFilters + filter] = {
        count, count > 0 ? shifts[i] : 0, sums[i], squares[i]};
  }
}
