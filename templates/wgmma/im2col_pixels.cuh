#pragma once

#include "ptx/barrier.cuh"
#include "wgmma/pixel_tile.cuh"

// Loads im2col blocks by TMA, which supplies the padding. With multicast, each block of the cluster loads half.
class PixelFeed {
 public:
  __device__ __forceinline__ PixelFeed(const Tensors& tensors, u32) : map_(tensors.input_map) { prefetch_map(map_); }

  __device__ __forceinline__ void aim(const Work& work) {
    corner_ = window_corner(position_place(work.pixel_tile * kBlockPixels + first_row()));
    first_channel_ = work.group * P::group_channels;
  }

  __device__ __forceinline__ void load(Address stage, Address full, Slice slice) const {
    arrive_expecting(full, kBlockPixels * kRowBytes);
    load_im2col<P::multicast_pixels>(stage + first_row() * kRowBytes, map_, full, first_channel_ + slice.channel,
                                     corner_, tap_cell(tap_place(slice.tap)));
  }

  __device__ __forceinline__ void prefetch(Slice slice) const {
    if (!P::volume) prefetch_im2col(map_, first_channel_ + slice.channel, corner_, tap_cell(tap_place(slice.tap)));
  }

 private:
  __device__ __forceinline__ static int first_row() {
    return P::multicast_pixels ? cluster_rank() * (kBlockPixels / 2) : 0;
  }

  const TensorMap* map_;
  Place corner_;
  int first_channel_;
};
