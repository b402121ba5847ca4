#pragma once

#include "halo/pixel_tile.cuh"

// For a prologue: which image each row of a stage is from. A patch has one image, or none past the last.
struct StageRows {
  Place corner;
  int first_image, end_image;

  __device__ __forceinline__ StageRows(const Work& work, Slice slice)
      : corner(in_frame_of(slice, patch_corner(work.pixel_tile))),
        first_image(corner.image),
        end_image(corner.image + (corner.image < P::batch && within(corner.z, P::frames))) {}

  __device__ __forceinline__ u32 start_of(int) const { return 0; }
  __device__ __forceinline__ u32 end_of(int) const { return P::patch_height * P::patch_width; }
  __device__ __forceinline__ bool is_padding(u32 row) const {
    return !within(corner.y + int(row / P::patch_width), P::height) ||
           !within(corner.x + int(row % P::patch_width), P::width);
  }
};
