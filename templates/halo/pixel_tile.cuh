#pragma once

#include "hopper/tiling.cuh"
#include "ptx/tma.cuh"

// A tile is a rectangle of one frame, and each load brings a patch of one input frame once for all its taps: a tap only
// moves the descriptor. wgmma takes pixels in groups of eight. In `strips` a group is one row of a tile eight pixels
// wide. Otherwise the groups run straight through the patch, and the products for its margin are thrown away.
inline constexpr int kTileRows = P::consumer_rows * (P::split_pixels ? 2 : 1);
inline constexpr int kTapsPerLoad = P::filter_height * P::filter_width;
inline constexpr int kPixelGroupBytes = (P::strips ? P::patch_width : 8) * kRowBytes;
inline constexpr int kSecondConsumerBytes = P::consumer_rows * P::patch_width * kRowBytes;

__device__ __forceinline__ int images_in(PixelCount pixels) {
  return P::dynamic_batch ? u32(pixels.count) / P::image_pixels : P::batch;
}

__device__ __forceinline__ u32 pixel_tiles_in(PixelCount pixels) { return images_in(pixels) * u32(P::image_tiles); }

__device__ __forceinline__ u32 tap_bytes(u32 tap) {
  return (AlongY::cell_of(tap / P::filter_width) * P::patch_width + AlongX::cell_of(tap % P::filter_width)) * kRowBytes;
}

__device__ __forceinline__ Place patch_corner(u32 pixel_tile) {
  return window_corner(tile_origin<kTileRows, P::tile_columns>(pixel_tile));
}

// A load's patch, from that of the filter's first frame.
__device__ __forceinline__ Place in_frame_of(Slice slice, Place corner) {
  corner.z += AlongZ::cell_of(tap_place(slice.tap).z);
  return corner;
}

// The output pixels of one consumer. A slot is a pixel's place in the product, and a row its place among those stored.
struct OutputRows {
  static constexpr int kCount = P::consumer_rows * P::tile_columns;
  int images;
  Place origin;

  __device__ __forceinline__ OutputRows(const Work& work, int part)
      : images(images_in(work.phase.pixels())), origin(tile_origin<kTileRows, P::tile_columns>(work.pixel_tile)) {
    origin.y += part * P::consumer_rows;
  }

  // Slots that hold no output go to the rows from kCount on.
  __device__ __forceinline__ static u32 row_of(u32 slot) {
    if constexpr (P::strips) return slot;
    const u32 y = slot / P::patch_width, x = slot % P::patch_width;
    const bool wanted = y < P::consumer_rows && x < P::tile_columns;
    return wanted ? y * P::tile_columns + x : kCount + slot - smaller(y + 1, P::consumer_rows) * P::tile_columns;
  }

  __device__ __forceinline__ Index pixel(u32 row) const {
    if (row >= kCount || origin.image >= (P::dynamic_batch ? images : P::batch)) return -1;
    return output_pixel(
        {origin.image, origin.z, origin.y + int(row / P::tile_columns), origin.x + int(row % P::tile_columns)});
  }

  __device__ __forceinline__ Box box(int group, int filter) const {
    return {group * kGroupFilters + filter, origin.x, origin.y, origin.image * P::out_frames + origin.z};
  }
};
