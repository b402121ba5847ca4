#pragma once

#include "fused/partial_moments.cuh"
#include "fused/store_moment.cuh"
#include "inverted_residual/depthwise.cuh"

// Without a projection, the depthwise outputs are stored, and perhaps their mean.
class Output {
 public:
  __device__ __forceinline__ Output(const Tensors& tensors, Address shared, const BlockTile& tile)
      : tensors_(tensors), shared_(shared), tile_(tile) {}

  __device__ __forceinline__ void request_constants(int) const {}

  __device__ __forceinline__ void add_chunk(int chunk) const {
    constexpr u32 kVectors = P::chunk_channels / 8, kAtOnce = kThreads / kVectors;
    const u32 own = threadIdx.x % kVectors * 8, channel = chunk * P::chunk_channels + own;
    if (is_channel(channel) && threadIdx.x < kAtOnce * kVectors) {
#pragma unroll 4
      for (u32 output = threadIdx.x / kVectors; output < kTilePixels; output += kAtOnce) {
        const Outs<8> values = load_shared<kVectorBytes>(result_of(shared_, output, own));
        const long long pixel = pixel_of(tile_, output);
        if (pixel >= 0) store_global(tensors_.output + kOutBytes * (pixel * P::output_pitch + channel), values);
      }
    }
    if constexpr (P::has_mean) store_mean(chunk);
  }

  __device__ __forceinline__ void finish() const {}

 private:
  __device__ __forceinline__ void store_mean(int chunk) const {
    const int channel = chunk * P::chunk_channels + threadIdx.x;
    if (threadIdx.x >= P::chunk_channels || channel >= Depthwise::filters) return;
    float sum = 0;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) sum += load_shared_floats<1>(total_of(shared_, slot, threadIdx.x)).at[0];
    const long long index = (long long)tile_.number * Depthwise::filters + channel;
    if constexpr (!P::merges_moments) {
      store_moment(tensors_.mean, index, sum / (P::out_height * P::out_width));
    } else {
      reinterpret_cast<PartialMoments*>(tensors_.partial_moments)[index] = {0, 0, sum, 0};
    }
  }

  const Tensors& tensors_;
  Address shared_;
  const BlockTile& tile_;
};
