#pragma once

#include "wgmma/pixel_tile.cuh"

// For a pointwise layer's prologue: which image each row of a stage is from. If all images have the same tables, they
// count as one.
struct StageRows {
  __device__ __forceinline__ static Index image_pixels() {
    return P::scale_per_image || P::shift_per_image ? P::image_pixels : P::pixels;
  }
  Index first;
  int first_image, end_image;

  __device__ __forceinline__ StageRows(const Work& work, Slice)
      : first(Index(work.pixel_tile) * kBlockPixels),
        first_image(first / image_pixels()),
        end_image(first < Index(P::pixels) ? (min(first + kBlockPixels, Index(P::pixels)) - 1) / image_pixels() + 1
                                           : 0) {}

  __device__ __forceinline__ u32 start_of(int image) const { return max(image * image_pixels() - first, Index(0)); }
  __device__ __forceinline__ u32 end_of(int image) const {
    return min((image + 1) * image_pixels() - first, Index(kBlockPixels));
  }
  __device__ __forceinline__ bool is_padding(u32) const { return false; }
};
