#pragma once

#include "ptx/barrier.cuh"
#include "wgmma/pixel_tile.cuh"

// Loads im2col blocks by TMA, which supplies the padding. With multicast, each block of the cluster loads half.
class PixelFeed {
 public:
  __device__ __forceinline__ PixelFeed(const Tensors& tensors, u32) : map_(tensors.input_map) { prefetch_map(map_); }

  __device__ __forceinline__ void aim(const Work& work) {
    first_pixel_ = work.pixel_tile * kBlockPixels + first_row();
    corner_ = window_corner(output_place(first_pixel_));
    first_channel_ = work.first_channel;
  }

  __device__ __forceinline__ void load(Address stage, Address full, Slice slice) const {
    arrive_expecting(full, kBlockPixels * kRowBytes);
    const Address to = stage + first_row() * kRowBytes;
    const int channel = first_channel_ + slice.channel;
    if constexpr (P::input_is_matrix) {
      load_box_2d<P::multicast_pixels>(to, map_, full, channel, first_pixel_);
    } else {
      load_im2col<P::multicast_pixels>(to, map_, full, channel, corner_.x, corner_.y, corner_.image, offset_x(slice),
                                       offset_y(slice));
    }
  }

  __device__ __forceinline__ void prefetch(Slice slice) const {
    const int channel = first_channel_ + slice.channel;
    if constexpr (P::input_is_matrix) {
      prefetch_box_2d(map_, channel, first_pixel_);
    } else {
      prefetch_im2col(map_, channel, corner_.x, corner_.y, corner_.image, offset_x(slice), offset_y(slice));
    }
  }

 private:
  __device__ __forceinline__ static int offset_x(Slice slice) {
    return u32(slice.tap) % P::filter_width * P::dilation_x;
  }
  __device__ __forceinline__ static int offset_y(Slice slice) {
    return u32(slice.tap) / P::filter_width * P::dilation_y;
  }
  __device__ __forceinline__ static int first_row() {
    return P::multicast_pixels ? cluster_rank() * (kBlockPixels / 2) : 0;
  }

  const TensorMap* map_;
  Place corner_;
  int first_pixel_, first_channel_;
};
