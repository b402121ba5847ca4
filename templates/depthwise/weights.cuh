#pragma once

#include "depthwise/window.cuh"

// A block's weights lie in shared memory, already widened, as [taps][kWeightPitch]. The spare columns spread their
// transposition over the banks.
inline constexpr int kWeightPitch = P::block_channels + P::thread_channels;

__device__ __forceinline__ void transpose_weights(Address to, const Element* weights, int first_channel) {
  constexpr int kCount = P::block_channels * kTaps, kBatch = smaller(ceil_div(kCount, P::threads), 8);
  const int existing = smaller(P::channels - first_channel, P::block_channels) * kTaps;
#pragma unroll 1
  for (int first = threadIdx.x; first < kCount; first += kBatch * P::threads) {
    Element values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int index = first + i * P::threads;
      const Index offset = index / kTaps * WeightLayout::group() + index % kTaps * WeightLayout::cell();
      values[i] = index < existing ? weights[first_channel * WeightLayout::group() + offset] : 0;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const u32 index = first + i * P::threads;
      if (index >= kCount) continue;
      store_shared<4>(to + 4 * (index % kTaps * kWeightPitch + index / kTaps),
                      {{bits_of(widen<1>({{values[i]}}).at[0])}});
    }
  }
}

// `first` is the thread's first channel at tap 0.
__device__ __forceinline__ Channels load_weights(Address first, u32 tap) {
  const Packed<4 * P::thread_channels> bits = load_shared<4 * P::thread_channels>(first + 4 * kWeightPitch * tap);
  Channels values;
#pragma unroll
  for (int c = 0; c < P::thread_channels; ++c) values.at[c] = sum_from(bits.words[c]);
  return values;
}
