#pragma once

#include "inverted_residual/tiling.cuh"

// Without an expansion, each chunk of the patch is copied from the input, into its stage.
class Patch {
 public:
  __device__ __forceinline__ Patch(const Tensors& tensors, Address shared, const BlockTile& tile)
      : input_(tensors.input), shared_(shared), tile_(tile) {}

  __device__ __forceinline__ Address data(int chunk) const { return stage_of(shared_, chunk) + P::patch_offset; }

  __device__ __forceinline__ void request_constants(int) const {}

  __device__ __forceinline__ void request_input(int chunk, bool) const {
    copy_rows<P::patch_height * P::patch_width, P::chunk_channels / 8>(
        input_,
        [&](u32 pixel) {
          return data(chunk) +
                 (pixel + pixel / P::patch_width * (P::patch_row_pixels - P::patch_width)) * P::patch_pitch;
        },
        [&](u32 pixel, u32 vector) {
          const int y = tile_.top() + pixel / P::patch_width, x = tile_.left() + pixel % P::patch_width;
          const int channel = chunk * P::chunk_channels + 8 * vector;
          return Source<long long>{kElementBytes * ((long long)tile_.input_pixel(y, x) * P::input_pitch + channel),
                                   within(y, P::height) && within(x, P::width) && is_channel(channel)};
        });
  }

  __device__ __forceinline__ void compute(int) const {}

 private:
  const char* input_;
  Address shared_;
  const BlockTile& tile_;
};
