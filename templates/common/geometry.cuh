#pragma once

#include "common/batch.cuh"
#include "common/sweep.cuh"

// For each group, a kernel multiplies [pixels][depth] by [filters][depth]. The pixels' rows are windows of the
// input. In a weight gradient the roles differ: the "pixels" are dy's channels, the "filters" are the values of a
// window of x, and the depth runs over the windows.
inline constexpr int kTaps = P::taps;

// Only for families in which these cannot vary.
inline constexpr int kGroupFilters = P::group_filters;
inline constexpr int kGroupChannels = P::group_channels;
inline constexpr Index kDepth = Index(kTaps) * kGroupChannels;

// The pixels that a call has. With a dynamic batch they may be fewer than P::pixels.
struct PixelCount {
  Index count;
};

__device__ __forceinline__ PixelCount pixels_of(const Tensors& tensors) {
  return {P::dynamic_batch ? tensors.batch * Index(P::image_pixels) : Index(P::pixels)};
}

template <u32 kTilePixels>
__device__ __forceinline__ TileCount tiles_of(PixelCount pixels) {
  return {u32((pixels.count + kTilePixels - 1) / kTilePixels)};
}

// Where a tensor's values lie, in elements. For activations a row is an image; for weights a row is a filter and a cell
// is a tap.
struct InputLayout {
  static constexpr bool rows_adjoin = P::input_rows_adjoin;

  __device__ __forceinline__ static Index group() { return P::input_group_stride; }
  __device__ __forceinline__ static Index row() { return P::input_row_stride; }
  __device__ __forceinline__ static Index cells() { return P::input_cells; }
  __device__ __forceinline__ static Index cell() { return P::input_cell_stride; }
  __device__ __forceinline__ static Index channel() { return P::input_channel_stride; }
};

struct WeightLayout {
  static constexpr bool rows_adjoin = P::weight_rows_adjoin;

  __device__ __forceinline__ static Index group() { return P::weight_group_stride; }
  __device__ __forceinline__ static Index row() { return P::weight_row_stride; }
  __device__ __forceinline__ static Index cells() { return P::weight_cells; }
  __device__ __forceinline__ static Index cell() { return P::weight_cell_stride; }
  __device__ __forceinline__ static Index channel() { return P::weight_channel_stride; }
};

struct OutputLayout {
  static constexpr bool rows_adjoin = P::output_rows_adjoin;

  __device__ __forceinline__ static Index group() { return P::output_group_stride; }
  __device__ __forceinline__ static Index row() { return P::output_row_stride; }
  __device__ __forceinline__ static Index cells() { return P::output_cells; }
  __device__ __forceinline__ static Index cell() { return P::output_cell_stride; }
  __device__ __forceinline__ static Index channel() { return P::output_channel_stride; }
};

// Of a cell, counted through all rows.
template <class Of>
__device__ __forceinline__ Index pixel_offset(Index index) {
  __builtin_assume(index >= 0);
  return Of::rows_adjoin ? index * Of::cell() : index / Of::cells() * Of::row() + index % Of::cells() * Of::cell();
}

__device__ __forceinline__ Index output_offset(int group, Index pixel, int filter) {
  if constexpr (P::wgrad) {
    const u32 channels = P::window_channels;  // of x, in one group
    const Index column = OutputLayout::cell() == channels && OutputLayout::channel() == 1
                             ? filter
                             : filter / channels * OutputLayout::cell() + filter % channels * OutputLayout::channel();
    return group * OutputLayout::group() + pixel * OutputLayout::row() + column;
  }
  return group * OutputLayout::group() + pixel_offset<OutputLayout>(pixel) + filter * OutputLayout::channel();
}

// An offset among pixels that lie `kFrom` apart, if they lay `kTo` apart. The output and the residual may each be a
// slice of a wider tensor.
template <int kFrom, int kTo>
__device__ __forceinline__ Index repitched(Index offset) {
  if constexpr (kFrom == kTo) {
    return offset;
  } else {
    __builtin_assume(offset >= 0);
    return offset + offset / kFrom * (kTo - kFrom);
  }
}

__device__ __forceinline__ Index residual_offset(Index output_offset) {
  return repitched<P::output_pitch, P::residual_pitch>(output_offset);
}

// A cell of the input, a position of the window, or a pixel of the output.
struct Place {
  int image, z, y, x;
};

__device__ __forceinline__ Place position_place(Index position) {
  __builtin_assume(position >= 0);
  const Index row = position / P::positions_x, frame = row / P::positions_y;
  return {int(frame / P::positions_z), int(frame % P::positions_z), int(row % P::positions_y),
          int(position % P::positions_x)};
}

// The first cell of a position's window. It may lie in the padding.
__device__ __forceinline__ Place window_corner(Place position) {
  return {position.image, position.z * AlongZ::step - AlongZ::lead, position.y * AlongY::step - AlongY::lead,
          position.x * AlongX::step - AlongX::lead};
}

__device__ __forceinline__ Place tap_place(u32 tap) {
  const u32 row = tap / P::filter_width;
  return {0, P::filter_frames == 1 ? 0 : int(row / P::filter_height),
          int(P::filter_frames == 1 ? row : row % P::filter_height), int(tap % P::filter_width)};
}

// The cell that a tap reads, from the window's corner.
__device__ __forceinline__ Place tap_cell(Place tap) {
  return {0, AlongZ::cell_of(tap.z), AlongY::cell_of(tap.y), AlongX::cell_of(tap.x)};
}

template <class Of = InputLayout>
__device__ __forceinline__ Index cell_offset(Place place) {
  return place.image * Of::row() + ((Index(place.z) * P::height + place.y) * P::width + place.x) * Of::cell();
}

// The index of the output pixel at a place, or -1 past an edge.
__device__ __forceinline__ Index output_pixel(Place place) {
  const bool inside = place.z < P::out_frames && place.y < P::out_height && place.x < P::out_width;
  const Index frame = Index(place.image) * P::out_frames + place.z;
  return inside ? (frame * P::out_height + place.y) * P::out_width + place.x : -1;
}

// The first pixel of a tile, when each frame is cut into tiles of `kRows` by `kColumns` output pixels.
template <int kRows, int kColumns>
__device__ __forceinline__ Place tile_origin(u32 tile) {
  const u32 across = ceil_div(P::out_width, kColumns), down = ceil_div(P::out_height, kRows);
  const u32 frame = tile / across / down;
  return {int(frame / P::out_frames), int(frame % P::out_frames), int(tile / across % down * kRows),
          int(tile % across * kColumns)};
}
