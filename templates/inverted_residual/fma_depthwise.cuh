#pragma once

#include "inverted_residual/depthwise.cuh"

// The depthwise layer in f32. A thread takes two channels of some pieces of the tile, each `thread_rows` by
// `thread_columns`. Neighbouring threads differ in channel, and those with the same pieces are a slot.
inline constexpr int kLanes = P::chunk_channels / 2, kPairBytes = 2 * kElementBytes;
inline constexpr int kPiecesAcross = P::tile_width / P::thread_columns;
inline constexpr int kPieces = kPiecesAcross * (P::tile_height / P::thread_rows);
inline constexpr int kSlots = smaller(kThreads / kLanes, kPieces);

// The pixel of one of the tile's outputs, or -1 past an edge.
__device__ __forceinline__ Index pixel_of(const BlockTile& tile, u32 output) {
  return tile.output_pixel(output / P::tile_width, output % P::tile_width);
}

__device__ __forceinline__ void convolve_chunk(Address shared, int chunk, Address patch, const BlockTile& tile) {
  const Address stage = stage_of(shared, chunk);
  constexpr int kRowsRead = (P::thread_rows - 1) * Depthwise::stride_y + Depthwise::filter_height;
  constexpr int kColumnsRead = (P::thread_columns - 1) * Depthwise::stride_x + Depthwise::filter_width;
  const u32 lane = threadIdx.x % kLanes, slot = threadIdx.x / kLanes;
  if (slot >= kSlots) return;
  const RunTerms<2> terms =
      TermFormat<Depthwise>::from_shared<2>(stage + P::depthwise_terms_offset, 2 * lane, P::chunk_channels);
  // The scales go into the weights, and the sums start from the biases.
  float weights[2 * kFilterTaps];
#pragma unroll
  for (int i = 0; i < kFilterTaps; ++i) {
    const Floats<2> pair = unpack<P::format, 2>(
        load_shared<kPairBytes>(stage + P::depthwise_weights_offset + kPairBytes * (lane * kFilterTaps + i)));
#pragma unroll
    for (int j = 0; j < 2; ++j)
      weights[2 * i + j] = pair.at[j] * (Depthwise::has_scale ? terms.scales.at[(2 * i + j) / kFilterTaps] : 1);
  }
  Floats<2> totals = {};
#pragma unroll 1
  for (u32 piece = slot; piece < kPieces; piece += kSlots) {
    const int top = piece / kPiecesAcross * P::thread_rows, left = piece % kPiecesAcross * P::thread_columns;
    const Address corner =
        patch + (top * Depthwise::stride_y * P::patch_row_pixels + left * Depthwise::stride_x) * P::patch_pitch +
        kPairBytes * lane;
    float sums[P::thread_rows][P::thread_columns][2];
    // Each value is loaded and widened once. A row of outputs leaves as soon as it is complete, which saves registers.
#pragma unroll
    for (int row = 0; row < kRowsRead; ++row) {
      Floats<2> values[kColumnsRead];
#pragma unroll
      for (int x = 0; x < kColumnsRead; ++x)
        values[x] =
            unpack<P::format, 2>(load_shared<kPairBytes>(corner + (row * P::patch_row_pixels + x) * P::patch_pitch));
#pragma unroll
      for (int y = 0; y < P::thread_rows; ++y) {
        const int tap_y = row - y * Depthwise::stride_y;
        if (tap_y < 0 || tap_y >= Depthwise::filter_height) continue;
#pragma unroll
        for (int i = 0; i < Depthwise::filter_width * P::thread_columns * 2; ++i) {
          const int tap_x = i / (2 * P::thread_columns), x = i / 2 % P::thread_columns, c = i % 2;
          sums[y][x][c] = fmaf(values[x * Depthwise::stride_x + tap_x].at[c],
                               weights[c * kFilterTaps + tap_y * Depthwise::filter_width + tap_x],
                               tap_y + tap_x == 0 ? terms.biases.at[c] : sums[y][x][c]);
        }
#pragma unroll
        for (int x = 0; x < P::thread_columns && tap_y == Depthwise::filter_height - 1; ++x) {
          const float low = Depthwise::apply(sums[y][x][0], 0), high = Depthwise::apply(sums[y][x][1], 0);
          store_shared<kPairBytes>(result_of(shared, (top + y) * P::tile_width + left + x, 2 * lane),
                                   {{round_pair<Depthwise>(low, high)}});
          if (!P::has_mean || tile.output_pixel(top + y, left + x) < 0) continue;
          totals.at[0] += clamped<Depthwise>(low);
          totals.at[1] += clamped<Depthwise>(high);
        }
      }
    }
  }
  if constexpr (P::has_mean)
    store_shared<8>(total_of(shared, slot, 2 * lane), {{__float_as_uint(totals.at[0]), __float_as_uint(totals.at[1])}});
}
