#pragma once

#include "wgmma/pixel_tile.cuh"

// For a pointwise layer's prologue: which image each row of a stage is from. If all images have the same tables, they
// count as one.
struct StageRows {
  static constexpr Index kImagePixels = P::scale_per_image || P::shift_per_image ? Index(P::image_pixels) : kPixels;
  Index first;
  int first_image, end_image;

  __device__ __forceinline__ StageRows(const Work& work, Slice)
      : first(Index(work.pixel_tile) * kBlockPixels),
        first_image(first / kImagePixels),
        end_image(first < kPixels ? (min(first + kBlockPixels, kPixels) - 1) / kImagePixels + 1 : 0) {}

  __device__ __forceinline__ u32 start_of(int image) const { return max(image * kImagePixels - first, Index(0)); }
  __device__ __forceinline__ u32 end_of(int image) const {
    return min((image + 1) * kImagePixels - first, Index(kBlockPixels));
  }
  __device__ __forceinline__ bool is_padding(u32) const { return false; }
};
