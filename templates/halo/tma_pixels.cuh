#pragma once

#include "halo/pixel_tile.cuh"
#include "ptx/barrier.cuh"

// Loads patches as TMA boxes, whose cells out of range read as zero: that is the padding.
class PixelFeed {
 public:
  __device__ __forceinline__ PixelFeed(const Tensors& tensors, u32) : map_(tensors.input_map) { prefetch_map(map_); }

  __device__ __forceinline__ void aim(const Work& work) {
    corner_ = patch_corner(work.pixel_tile);
    first_channel_ = work.group * kGroupChannels;
  }

  __device__ __forceinline__ void load(Address stage, Address full, Slice slice) const {
    arrive_expecting(full, P::patch_height * P::patch_width * kRowBytes);
    load_patch(stage, map_, full, first_channel_ + slice.channel, in_frame_of(slice, corner_));
  }

  __device__ __forceinline__ void prefetch(Slice slice) const {
    if (!P::volume) prefetch_box(map_, {first_channel_ + slice.channel, corner_.x, corner_.y, corner_.image});
  }

 private:
  const TensorMap* map_;
  Place corner_;
  int first_channel_;
};
