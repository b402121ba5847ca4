#pragma once

#include "inverted_residual/tiling.cuh"

// A thread takes two channels of some pieces of the tile, each `thread_rows` by `thread_columns`. Neighbouring threads
// differ in channel, and those with the same pieces are a slot.
inline constexpr int kLanes = P::chunk_channels / 2;
inline constexpr int kPiecesAcross = P::tile_width / P::thread_columns;
inline constexpr int kPieces = kPiecesAcross * (P::tile_height / P::thread_rows);
inline constexpr int kSlots = smaller(kThreads / kLanes, kPieces);

__device__ __forceinline__ void request_depthwise(const Tensors& tensors, Address shared, int chunk) {
  const Address stage = stage_of(shared, chunk);
  const int first = chunk * P::chunk_channels;
  copy_rows<1, P::chunk_channels * kFilterTaps / 8>(
      tensors.depthwise_weights, [&](u32) { return stage + P::depthwise_weights_offset; },
      [&](u32, u32 vector) {
        const u32 offset = first * kFilterTaps + 8 * vector;
        return Source<u32>{2 * offset, is_channel(offset / kFilterTaps)};
      });
  copy_terms<Depthwise>(stage + P::depthwise_terms_offset, tensors.depthwise_bias, first);
}

// Calls `take(y, x, low, high)` with the thread's two values at each of its places in the tile, before any ReLU.
template <class Take>
__device__ __forceinline__ void convolve_chunk(Address stage, Address patch, Take take) {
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
    const Floats<2> pair =
        unpack<P::format, 2>(load_shared<4>(stage + P::depthwise_weights_offset + 4 * (lane * kFilterTaps + i)));
#pragma unroll
    for (int j = 0; j < 2; ++j)
      weights[2 * i + j] = pair.at[j] * (Depthwise::has_scale ? terms.scales.at[(2 * i + j) / kFilterTaps] : 1);
  }
#pragma unroll 1
  for (u32 piece = slot; piece < kPieces; piece += kSlots) {
    const int top = piece / kPiecesAcross * P::thread_rows, left = piece % kPiecesAcross * P::thread_columns;
    const Address corner =
        patch + (top * Depthwise::stride_y * P::patch_width + left * Depthwise::stride_x) * P::patch_pitch + 4 * lane;
    float sums[P::thread_rows][P::thread_columns][2];
    // Each value is loaded and widened once. A row of outputs leaves as soon as it is complete, which saves registers.
#pragma unroll
    for (int row = 0; row < kRowsRead; ++row) {
      Floats<2> values[kColumnsRead];
#pragma unroll
      for (int x = 0; x < kColumnsRead; ++x)
        values[x] = unpack<P::format, 2>(load_shared<4>(corner + (row * P::patch_width + x) * P::patch_pitch));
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
          take(top + y, left + x, Depthwise::apply(sums[y][x][0], 0), Depthwise::apply(sums[y][x][1], 0));
        }
      }
    }
  }
}
