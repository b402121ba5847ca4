#pragma once

#include "common/window.cuh"
#include "wgmma/pixel_tile.cuh"

// Gathers im2col blocks with cp.async, which needs no tensor map.
class PixelFeed {
 public:
  __device__ __forceinline__ PixelFeed(const Tensors& tensors, u32 thread) : input_(tensors.input), copy_(thread) {}

  __device__ __forceinline__ void aim(const Work& work) {
#pragma unroll
    for (int pass = 0; pass < Copy::kPasses; ++pass) {
      windows_[pass].aim(Index(work.pixel_tile) * kBlockPixels + copy_.row(pass), work.first_channel);
    }
  }

  __device__ __forceinline__ void load(Address stage, Address full, Slice slice) {
    copy_.start(stage, [&](int pass, int column) {
      const int channel = slice.channel + column;
      return windows_[pass].at(input_, slice.tap, channel,
                               kGroupChannels % P::stage_channels == 0 || channel < kGroupChannels);
    });
    arrive_after_copies(full);
  }

  __device__ __forceinline__ void prefetch(Slice) const {}  // only TMA can prefetch a box

 private:
  using Copy = TileCopy<kBlockPixels, P::stage_channels, 128, P::vector, true>;

  const Half* input_;
  Copy copy_;
  Window windows_[Copy::kPasses];
};
