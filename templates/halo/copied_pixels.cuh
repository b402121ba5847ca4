#pragma once

#include "common/patch_copy.cuh"
#include "common/swizzle.cuh"
#include "halo/pixel_tile.cuh"

// Copies patches with cp.async, which needs no tensor map.
class PixelFeed {
 public:
  __device__ __forceinline__ PixelFeed(const Tensors& tensors, u32 thread) : input_(tensors.input), thread_(thread) {}

  __device__ __forceinline__ void aim(const Work& work) {
    corner_ = patch_corner(work.pixel_tile);
    first_channel_ = work.group * kGroupChannels;
  }

  __device__ __forceinline__ void load(Address stage, Address full, Slice slice) const {
    copy_patch<P::stage_channels, 128>(
        input_, in_frame_of(slice, corner_), first_channel_ + slice.channel, thread_,
        [&](u32 pixel, u32 channel) { return stage + swizzled<kRowBytes>(pixel, channel * kElementBytes); });
    arrive_after_copies(full);
  }

  __device__ __forceinline__ void prefetch(Slice) const {}  // only TMA can prefetch a box

 private:
  const Element* input_;
  u32 thread_;
  Place corner_;
  int first_channel_;
};
