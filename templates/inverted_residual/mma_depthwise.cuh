#pragma once

#include "depthwise_mma/quads.cuh"
#include "inverted_residual/depthwise.cuh"

// The depthwise layer on the tensor cores. A warp takes eight channels, and those with the same pixels are a slot.
inline constexpr int kChunkVectors = P::chunk_channels / 8;
inline constexpr int kSlots = P::warps / kChunkVectors;

struct QuadTile {
  static constexpr int rows = P::tile_height, columns = P::tile_width, warps = kSlots;
  static constexpr int filter_height = Depthwise::filter_height, filter_width = Depthwise::filter_width;
  static constexpr bool reverses_taps = false;
  static constexpr int pixel_bytes = P::patch_pitch, row_bytes = P::patch_row_pixels * pixel_bytes;
};

// The pixel of one of the tile's outputs, or -1 past an edge.
__device__ __forceinline__ Index pixel_of(const BlockTile& tile, u32 output) {
  return tile.output_pixel(Quads<QuadTile>::row_of(output), Quads<QuadTile>::column_of(output));
}

// Lane i gets the warp's total of value i % 8. Each step halves the values that a lane still holds.
__device__ __forceinline__ float warp_total(Floats<8> values) {
#pragma unroll
  for (int half = 4; half > 0; half /= 2) {
    const bool is_upper = (threadIdx.x & half) != 0;
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const float low = values.at[i], high = values.at[i + half];
      values.at[i] = (is_upper ? high : low) + __shfl_xor_sync(~0u, is_upper ? low : high, half);
    }
  }
  values.at[0] += __shfl_xor_sync(~0u, values.at[0], 8);
  return values.at[0] + __shfl_xor_sync(~0u, values.at[0], 16);
}

__device__ __forceinline__ void convolve_chunk(Address shared, int chunk, Address patch, const BlockTile& tile) {
  const Address stage = stage_of(shared, chunk);
  const u32 channel = threadIdx.x / 32 % kChunkVectors * 8, slot = threadIdx.x / 32 / kChunkVectors;
  if (slot >= kSlots) return;
  const QuadFilter<QuadTile> filter(slot, stage + P::depthwise_weights_offset + 2 * kFilterTaps * channel);
  RunTerms<4> terms[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    terms[i] =
        TermFormat<Depthwise>::from_shared<4>(stage + P::depthwise_terms_offset, channel + 4 * i, P::chunk_channels);
  }
  Floats<8> totals = {};
  const auto take = [&](u32 output, Floats<8> values, bool is_own) {
    Packed<16> rounded;
#pragma unroll
    for (int c = 0; c < 8; ++c) {
      values.at[c] = before_relu<Depthwise>(values.at[c], terms[c / 4], c % 4, 0);
      if (P::has_mean && is_own && pixel_of(tile, output) >= 0) totals.at[c] += clamped<Depthwise>(values.at[c]);
      if (c % 2 == 1) rounded.words[c / 2] = round_pair<Depthwise>(values.at[c - 1], values.at[c]);
    }
    if (is_own) store_shared(result_of(shared, output, channel), rounded);
  };
  if (!filter.multiply(patch + 2 * channel, take)) {
    totals = {};
    filter.multiply_without_zeros(patch + 2 * channel, take);
  }
  if constexpr (P::has_mean) {
    const float total = warp_total(totals);
    if (threadIdx.x % 32 < 8) store_shared_float(total_of(shared, slot, channel + threadIdx.x % 32), total);
  }
}
