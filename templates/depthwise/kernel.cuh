#pragma once

#include "common/epilogue.cuh"
#include "common/patch_copy.cuh"
#include "common/prologue.cuh"

// Shared memory holds the patch as [patch_height][patch_width][block_channels], then the weights in f32 as
// [taps][kWeightPitch]. The spare columns spread their transposition over the banks.
inline constexpr int kPixelBytes = 2 * P::block_channels;
inline constexpr int kWeightPitch = P::block_channels + P::thread_channels;
inline constexpr int kWeightsOffset = P::patch_height * P::patch_width * kPixelBytes;

using Channels = Floats<P::thread_channels>;

using ThreadSums = Channels[P::thread_rows][P::thread_columns];

__device__ __forceinline__ void transpose_weights(Address to, const Half* weights, int first_channel) {
  static_assert(kWeightsOffset + 4 * kTaps * kWeightPitch <= P::shared_bytes);
  constexpr int kCount = P::block_channels * kTaps, kBatch = smaller(ceil_div(kCount, P::threads), 8);
  const int existing =
      (P::channels - first_channel < P::block_channels ? P::channels - first_channel : P::block_channels) * kTaps;
#pragma unroll 1
  for (int first = threadIdx.x; first < kCount; first += kBatch * P::threads) {
    Half values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int index = first + i * P::threads;
      values[i] = index < existing ? weights[Index(first_channel) * kTaps + index] : 0;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const u32 index = first + i * P::threads;
      if (index < kCount)
        store_shared_float(to + 4 * (index % kTaps * kWeightPitch + index / kTaps), to_float(values[i]));
    }
  }
}

__device__ __forceinline__ Channels load_channels(Address from) {
  const Halves<P::thread_channels> halves = load_shared<P::thread_channels>(from);
  Channels values;
#pragma unroll
  for (int i = 0; i < P::thread_channels; i += 2) {
    const float2 pair = to_floats(halves.words[i / 2]);
    values.at[i] = pair.x;
    values.at[i + 1] = pair.y;
  }
  return values;
}

// The tap that carries input cell `cell` to output `output` along one axis, or -1.
__host__ __device__ constexpr int tap_between(int cell, int output, int stride, int dilation, int taps) {
  const int distance = cell - output * stride;
  return distance >= 0 && distance % dilation == 0 && distance / dilation < taps ? distance / dilation : -1;
}

__host__ __device__ constexpr bool is_read(int cell, int outputs, int stride, int dilation, int taps) {
  for (int output = 0; output < outputs; ++output) {
    if (tap_between(cell, output, stride, dilation, taps) >= 0) return true;
  }
  return false;
}

// Adds `filter_rows_at_once` rows of the filter. Each input value is loaded and widened once, and then meets every
// weight that carries it to one of the thread's outputs. The loops unroll completely, leaving only the multiplies.
__device__ __forceinline__ void add_filter_rows(ThreadSums& sums, Address inputs, Address first_weight) {
  constexpr int kTapRows = P::filter_rows_at_once;
  constexpr int kRows = (P::thread_rows - 1) * P::stride_y + (kTapRows - 1) * P::dilation_y + 1;
  constexpr int kColumns = (P::thread_columns - 1) * P::stride_x + (P::filter_width - 1) * P::dilation_x + 1;
  Channels weights[kTapRows * P::filter_width];
#pragma unroll
  for (int tap = 0; tap < kTapRows * P::filter_width; ++tap) {
    weights[tap] = load_shared_floats<P::thread_channels>(first_weight + 4 * kWeightPitch * tap);
  }
#pragma unroll
  for (int y = 0; y < kRows; ++y) {
    if (!is_read(y, P::thread_rows, P::stride_y, P::dilation_y, kTapRows)) continue;
    Channels row[kColumns];
#pragma unroll
    for (int x = 0; x < kColumns; ++x) {
      if (is_read(x, P::thread_columns, P::stride_x, P::dilation_x, P::filter_width)) {
        row[x] = load_channels(inputs + (y * P::patch_width + x) * kPixelBytes);
      }
    }
#pragma unroll
    for (int out_y = 0; out_y < P::thread_rows; ++out_y) {
      const int tap_y = tap_between(y, out_y, P::stride_y, P::dilation_y, kTapRows);
      if (tap_y < 0) continue;
#pragma unroll
      for (int i = 0; i < P::filter_width * P::thread_columns * P::thread_channels; ++i) {
        const int out_x = i % P::thread_columns, channel = i / P::thread_columns % P::thread_channels;
        const int tap_x = i / (P::thread_columns * P::thread_channels);
        float& sum = sums[out_y][out_x].at[channel];
        sum = fmaf(row[out_x * P::stride_x + tap_x * P::dilation_x].at[channel],
                   weights[tap_y * P::filter_width + tap_x].at[channel], sum);
      }
    }
  }
}

__device__ __forceinline__ void write_outputs(Half* output, const ThreadSums& sums, const Channels& bias, Place first,
                                              int channel) {
  Half* origin =
      output + (((Index(first.image) * P::out_height + first.y) * P::out_width + first.x) * P::filters + channel);
#pragma unroll
  for (int i = 0; i < P::thread_rows * P::thread_columns; ++i) {
    const int y = i / P::thread_columns, x = i % P::thread_columns;
    Halves<P::thread_channels> values;
#pragma unroll
    for (int c = 0; c < P::thread_channels; c += 2) {
      values.words[c / 2] = finish_pair(sums[y][x].at[c], sums[y][x].at[c + 1], bias.at[c], bias.at[c + 1]);
    }
    if ((P::out_height % P::thread_rows == 0 || first.y + y < P::out_height) &&
        (P::out_width % P::thread_columns == 0 || first.x + x < P::out_width)) {
      store_global<P::thread_channels>(origin + (Index(y) * P::out_width + x) * P::filters, values);
    }
  }
}

// Direct convolution with one filter for each channel. A block takes a rectangle of pixels and some channels, and a
// thread `thread_rows` x `thread_columns` x `thread_channels` of those outputs. Neighbouring threads differ in channel.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  prefetch_inputs(tensors);
  constexpr u32 kChannelBlocks = ceil_div(P::channels, P::block_channels);
  constexpr u32 kLanes = P::block_channels / P::thread_channels;
  const int first_channel = blockIdx.x % kChannelBlocks * P::block_channels;
  const Place origin =
      tile_origin<P::threads_down * P::thread_rows, P::threads_across * P::thread_columns>(blockIdx.x / kChannelBlocks);
  const int channel = threadIdx.x % kLanes * P::thread_channels;
  const int x = threadIdx.x / kLanes % P::threads_across * P::thread_columns;
  const int y = threadIdx.x / kLanes / P::threads_across * P::thread_rows;

  wait_for_inputs();
  copy_patch<P::block_channels, P::threads>(
      tensors.input, window_corner(origin), first_channel, threadIdx.x,
      [&](u32 pixel, u32 column) { return shared + pixel * kPixelBytes + 2 * column; });
  Channels bias;
#pragma unroll
  for (int c = 0; c < P::thread_channels; ++c) bias.at[c] = load_bias(tensors, first_channel + channel + c);
  transpose_weights(shared + kWeightsOffset, tensors.weights, first_channel);
  finish_copies();
  __syncthreads();

  const Place first = {origin.image, origin.y + y, origin.x + x};
  if (y >= P::threads_down * P::thread_rows || output_pixel(first) < 0 || first_channel + channel >= P::channels)
    return;
  const Address inputs = shared + (y * P::stride_y * P::patch_width + x * P::stride_x) * kPixelBytes + 2 * channel;
  ThreadSums sums = {};
#pragma unroll 1
  for (int tap_y = 0; tap_y < P::filter_height; tap_y += P::filter_rows_at_once) {
    add_filter_rows(sums, inputs + tap_y * P::dilation_y * P::patch_width * kPixelBytes,
                    shared + kWeightsOffset + 4 * (tap_y * P::filter_width * kWeightPitch + channel));
  }
  write_outputs(tensors.output, sums, bias, first, first_channel + channel);
}
