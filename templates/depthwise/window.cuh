#pragma once

#include "common/geometry.cuh"
#include "common/values.cuh"
#include "ptx/memory.cuh"

// A patch of the input is [patch_height][patch_width][block_channels] in shared memory.
inline constexpr int kPixelBytes = kElementBytes * P::block_channels;
inline constexpr int kPatchBytes = ceil_div(P::patch_height * P::patch_width * kPixelBytes, 16) * 16;

// Operands are multiplied in the type of their sums, so s8 stays exact.
template <int kCount>
__device__ __forceinline__ Several<Sum, kCount> widen(const Packed<kCount * kElementBytes>& bits) {
  Several<Sum, kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (P::format == Format::s8) {
      values.at[i] = static_cast<signed char>(bits.words[i / 4] >> i % 4 * 8);
    } else {
      values.at[i] = unpack<P::format, kCount>(bits).at[i];
    }
  }
  return values;
}

template <int kCount>
__device__ __forceinline__ Several<Sum, kCount> load_widened(Address from) {
  return widen<kCount>(load_shared<kCount * kElementBytes>(from));
}

using Channels = Several<Sum, P::thread_channels>;

// A thread's part of its block's tile: `thread_rows` x `thread_columns` positions of the window, for `thread_channels`
// channels. Neighbouring threads differ in channel.
struct Piece {
  static constexpr u32 kLanes = P::block_channels / P::thread_channels;
  int channel, x, y;

  __device__ __forceinline__ explicit Piece(u32 thread)
      : channel(thread % kLanes * P::thread_channels),
        x(thread / kLanes % P::threads_across * P::thread_columns),
        y(thread / kLanes / P::threads_across * P::thread_rows) {}

  // False for the threads that only round the block up to whole warps.
  __device__ __forceinline__ bool exists() const { return y < P::threads_down * P::thread_rows; }

  __device__ __forceinline__ u32 patch_offset() const {
    return (y * AlongY::step * P::patch_width + x * AlongX::step) * kPixelBytes + kElementBytes * channel;
  }
};

// The cells along one axis that the first `kTapCount` taps read at `kPositions` neighbouring positions. A `kLone` tap
// stands for any one, whose cell the caller adds.
template <class Along, int kPositions, int kTapCount, bool kLone>
struct Span {
  __host__ __device__ static constexpr int cell(int position, int tap) {
    return position * Along::step + (kLone ? 0 : Along::cell_of(tap));
  }

  static constexpr int cells = cell(kPositions - 1, P::transposed ? 0 : kTapCount - 1) + 1;
  bool is_read[cells] = {};

  __host__ __device__ constexpr Span() {
    for (int i = 0; i < kPositions * kTapCount; ++i) is_read[cell(i / kTapCount, i % kTapCount)] = true;
  }
};

using Down = Span<AlongY, P::thread_rows, P::filter_rows_at_once, P::filter_rows_at_once == 1>;

using Across = Span<AlongX, P::thread_columns, P::filter_width, false>;

// The row of the filter that carries a row of cells to the piece's row `y`, or -1.
__host__ __device__ constexpr int tap_between(int cell, int y) {
  const int distance = (cell - Down::cell(y, 0)) * (P::transposed ? -1 : 1), tap = distance / P::dilation_y;
  return distance >= 0 && distance % P::dilation_y == 0 && tap < P::filter_rows_at_once ? tap : -1;
}

// Slides over the cells that `filter_rows_at_once` rows of the filter read for a piece. Each value is loaded and
// widened once, and `meet(y, x, tap_y, tap_x, channel, value)` is called for every position and tap that use it. The
// loops unroll completely, leaving only the multiplies.
template <class Meet>
__device__ __forceinline__ void slide_window(Address inputs, Meet meet) {
  constexpr Down kDown;
  constexpr Across kAcross;
  // Successive multiplies add to different sums.
  constexpr int kInner = P::wgrad ? P::filter_width : P::thread_columns;
#pragma unroll
  for (int cell_y = 0; cell_y < Down::cells; ++cell_y) {
    if (!kDown.is_read[cell_y]) continue;
    Channels row[Across::cells];
#pragma unroll
    for (int cell_x = 0; cell_x < Across::cells; ++cell_x) {
      if (!kAcross.is_read[cell_x]) continue;
      row[cell_x] = load_widened<P::thread_channels>(inputs + (cell_y * P::patch_width + cell_x) * kPixelBytes);
    }
#pragma unroll
    for (int y = 0; y < P::thread_rows; ++y) {
      const int tap_y = tap_between(cell_y, y);
      if (tap_y < 0) continue;
#pragma unroll
      for (int i = 0; i < P::filter_width * P::thread_columns * P::thread_channels; ++i) {
        const int inner = i % kInner, channel = i / kInner % P::thread_channels;
        const int outer = i / (kInner * P::thread_channels);
        const int x = P::wgrad ? outer : inner, tap_x = P::wgrad ? inner : outer;
        meet(y, x, tap_y, tap_x, channel, row[Across::cell(x, tap_x)].at[channel]);
      }
    }
  }
}
