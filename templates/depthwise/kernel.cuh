#pragma once

#include "common/epilogue.cuh"
#include "common/patch_copy.cuh"
#include "common/prologue.cuh"
#include "depthwise/weights.cuh"

// Shared memory holds a patch for each frame of the filter that reaches the block's outputs, and then the weights.
inline constexpr int kWeightsOffset = ceil_div(P::filter_frames, AlongZ::tap_step) * kPatchBytes;

// A transposed convolution has an output for each phase at each position. A thread takes the phases along the width
// together, so that each tap's output is known at compile time, and those along the height one after another.
inline constexpr int kOutColumns = P::thread_columns * AlongX::phases;
inline constexpr int kOutRows = P::thread_rows * AlongY::phases;

using ThreadSums = Channels[P::thread_rows][kOutColumns];

__host__ __device__ constexpr int column_phase(int tap) {
  return ((tap * P::dilation_x - P::pad_left) % AlongX::phases + AlongX::phases) % AlongX::phases;
}

// Adds `filter_rows_at_once` rows of the filter, from `first_tap` on.
__device__ __forceinline__ void add_filter_rows(ThreadSums& sums, Address inputs, Address first_weight, u32 first_tap) {
  Channels weights[P::filter_rows_at_once * P::filter_width];
#pragma unroll
  for (int tap = 0; tap < P::filter_rows_at_once * P::filter_width; ++tap) {
    weights[tap] = load_weights(first_weight, first_tap + tap);
  }
  slide_window(inputs, [&](int y, int x, int tap_y, int tap_x, int channel, Sum value) {
    sums[y][x * AlongX::phases + column_phase(tap_x)].at[channel] +=
        value * weights[tap_y * P::filter_width + tap_x].at[channel];
  });
}

// Adds the taps of one frame of the filter that belong to a phase of the height.
__device__ __forceinline__ void add_frame(ThreadSums& sums, Address inputs, Address first_weight, u32 tap_z,
                                          u32 phase) {
  constexpr u32 kStep = P::filter_rows_at_once * AlongY::tap_step;
#pragma unroll 1
  for (u32 tap_y = AlongY::first_tap(phase); tap_y < P::filter_height; tap_y += kStep) {
    const int first_row = P::filter_rows_at_once == 1 ? AlongY::cell_of(tap_y) : 0;
    add_filter_rows(sums, inputs + first_row * P::patch_width * kPixelBytes, first_weight,
                    (tap_z * P::filter_height + tap_y) * P::filter_width);
  }
}

__device__ __forceinline__ void write_outputs(const Tensors& tensors, const ThreadSums& sums,
                                              const Several<Terms, P::thread_channels>& terms, Place first,
                                              int channel) {
  const Index frame = Index(first.image) * P::out_frames + first.z;
  const Index origin = output_offset(channel, (frame * P::out_height + first.y) * P::out_width + first.x, 0);
  const auto offset = [](int y, int x) {
    return (Index(y) * AlongY::phases * P::out_width + x) * OutputLayout::cell();
  };
  const auto exists = [&](int y, int x) {
    return (P::out_height % kOutRows == 0 || first.y + y * AlongY::phases < P::out_height) &&
           (P::out_width % kOutColumns == 0 || first.x + x < P::out_width);
  };
  // All of the residual is asked for before the first store, which the compiler would not move a load across.
  constexpr int kBytes = P::thread_channels * kOutBytes;
  Packed<kBytes> residual[P::thread_rows][kOutColumns] = {};
#pragma unroll
  for (int i = 0; i < P::thread_rows * kOutColumns; ++i) {
    const int y = i / kOutColumns, x = i % kOutColumns;
    if (P::has_residual && exists(y, x))
      residual[y][x] = load_global<kBytes>(tensors.residual + residual_offset(origin + offset(y, x)));
  }
#pragma unroll
  for (int i = 0; i < P::thread_rows * kOutColumns; ++i) {
    const int y = i / kOutColumns, x = i % kOutColumns;
    const Packed<kBytes> values = finish(sums[y][x], terms, residual[y][x]);
    if (exists(y, x)) store_global(tensors.output + origin + offset(y, x), values);
  }
}

// Direct convolution with one filter for each channel. A block takes a rectangle of one output frame and some channels.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  prefetch_inputs(tensors);
  static_assert(kWeightsOffset + 4 * kTaps * kWeightPitch <= P::shared_bytes);
  constexpr u32 kChannelBlocks = ceil_div(P::channels, P::block_channels);
  const int first_channel = blockIdx.x % kChannelBlocks * P::block_channels;
  const Place origin = tile_origin<P::threads_down * kOutRows, P::threads_across * kOutColumns>(
      in_walking_order(blockIdx.x, gridDim.x) / kChannelBlocks);
  const Place corner =
      window_corner({origin.image, origin.z / AlongZ::phases, origin.y / AlongY::phases, origin.x / AlongX::phases});
  const u32 first_tap_z = AlongZ::first_tap(origin.z % AlongZ::phases);
  const Piece piece(threadIdx.x);
  const int channel = first_channel + piece.channel;

  wait_for_inputs();
#pragma unroll 1
  for (u32 tap_z = first_tap_z; tap_z < P::filter_frames; tap_z += AlongZ::tap_step) {
    const Address patch = shared + tap_z / AlongZ::tap_step * kPatchBytes;
    copy_patch<P::block_channels, P::threads>(
        tensors.input, {corner.image, corner.z + AlongZ::cell_of(tap_z), corner.y, corner.x}, first_channel,
        threadIdx.x, [&](u32 pixel, u32 column) { return patch + pixel * kPixelBytes + kElementBytes * column; });
  }
  StoredTerms stored[P::thread_channels] = {};
#pragma unroll
  for (int c = 0; c < P::thread_channels; ++c) {
    if (channel < P::channels) stored[c] = load_terms(tensors, channel + c, 0);
  }
  transpose_weights(shared + kWeightsOffset, tensors.weights, first_channel);
  finish_copies();
  __syncthreads();

  Place first = {origin.image, origin.z, origin.y + piece.y * AlongY::phases, origin.x + piece.x * AlongX::phases};
  if (!piece.exists() || first.y >= P::out_height || first.x >= P::out_width || channel >= P::channels) return;
  Several<Terms, P::thread_channels> terms;
#pragma unroll
  for (int c = 0; c < P::thread_channels; ++c) terms.at[c] = stored[c].widened();
#pragma unroll 1
  for (u32 phase = 0; phase < AlongY::phases; ++phase, ++first.y) {
    ThreadSums sums = {};
#pragma unroll 1
    for (u32 tap_z = first_tap_z; tap_z < P::filter_frames; tap_z += AlongZ::tap_step) {
      add_frame(sums, shared + tap_z / AlongZ::tap_step * kPatchBytes + piece.patch_offset(),
                shared + kWeightsOffset + 4 * piece.channel, tap_z, phase);
    }
    write_outputs(tensors, sums, terms, first, channel);
  }
}
