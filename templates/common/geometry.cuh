#pragma once

#include "common/types.cuh"

// input [batch][height][width][channels], weights [filters][taps][group channels],
// output [batch][out_height][out_width][filters]
inline constexpr int kTaps = P::filter_height * P::filter_width;
inline constexpr int kGroupChannels = P::channels / P::groups;
inline constexpr int kGroupFilters = P::filters / P::groups;
inline constexpr Index kDepth = Index(kTaps) * kGroupChannels;
inline constexpr Index kPixels = Index(P::batch) * P::out_height * P::out_width;

// A pixel of the input or of the output.
struct Place {
  int image, y, x;
};

__device__ __forceinline__ Place output_place(Index pixel) {
  __builtin_assume(pixel >= 0);
  const Index row = pixel / P::out_width;
  return {int(row / P::out_height), int(row % P::out_height), int(pixel % P::out_width)};
}

// The top left corner of an output pixel's window. It may lie in the padding.
__device__ __forceinline__ Place window_corner(Place output) {
  return {output.image, output.y * P::stride_y - P::pad_top, output.x * P::stride_x - P::pad_left};
}

__device__ __forceinline__ Index input_offset(Place place) {
  return ((Index(place.image) * P::height + place.y) * P::width + place.x) * P::channels;
}

// The index of the output pixel at a place, or -1 past an edge.
__device__ __forceinline__ Index output_pixel(Place place) {
  const bool inside = place.y < P::out_height && place.x < P::out_width;
  return inside ? (Index(place.image) * P::out_height + place.y) * P::out_width + place.x : -1;
}

// The first pixel of a tile, when images are cut into tiles of `kRows` by `kColumns` output pixels.
template <int kRows, int kColumns>
__device__ __forceinline__ Place tile_origin(u32 tile) {
  constexpr u32 kAcross = ceil_div(P::out_width, kColumns), kDown = ceil_div(P::out_height, kRows);
  return {int(tile / kAcross / kDown), int(tile / kAcross % kDown * kRows), int(tile % kAcross * kColumns)};
}
