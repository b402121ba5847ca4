#pragma once

#include "common/geometry.cuh"
#include "common/tile_copy.cuh"

// The input window of one output pixel: a row of the im2col matrix, which is never materialised.
class Window {
 public:
  // Pixels past the end repeat the last one. Their outputs are not stored.
  __device__ __forceinline__ void aim(Index pixel, int first_channel) {
    pixel = pixel < kPixels ? pixel : kPixels - 1;
    corner_ = window_corner(output_place(pixel));
    offset_ = (kPointwise ? pixel * P::channels : input_offset(corner_)) + first_channel;
    if constexpr (kMasked) {
      inside_ = 0;
#pragma unroll
      for (int y = 0; y < P::filter_height; ++y) inside_ |= u32(has_row(y)) << y;
#pragma unroll
      for (int x = 0; x < P::filter_width; ++x) inside_ |= u32(has_column(x)) << (P::filter_height + x);
    }
  }

  __device__ __forceinline__ Source at(const Half* input, u32 tap, int channel, bool valid) const {
    const int y = tap / P::filter_width, x = tap % P::filter_width;
    if constexpr (kMasked) {
      const u32 needed = valid ? 1u << y | 1u << (P::filter_height + x) : ~0u;
      valid = (needed & ~inside_) == 0;
    } else if constexpr (P::padded) {
      valid = valid && has_row(y) && has_column(x);
    }
    const Index step = (Index(y) * P::dilation_y * P::width + x * P::dilation_x) * P::channels + channel;
    return {as_base(input + step) + offset_, valid};
  }

 private:
  static constexpr bool kPointwise = kTaps == 1 && P::stride_y == 1 && P::stride_x == 1 && !P::padded;
  // One bit for each filter row and column takes one register, where the corner takes two.
  static constexpr bool kMasked = P::padded && P::filter_height + P::filter_width < 32;

  __device__ __forceinline__ bool has_row(int y) const { return within(corner_.y + y * P::dilation_y, P::height); }
  __device__ __forceinline__ bool has_column(int x) const { return within(corner_.x + x * P::dilation_x, P::width); }

  Index offset_;
  Place corner_;
  u32 inside_;
};
