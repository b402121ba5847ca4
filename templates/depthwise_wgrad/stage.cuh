#pragma once

#include "common/patch_copy.cuh"
#include "depthwise/window.cuh"

// The layer's own terms: the channels of x and of dy in one group.
inline constexpr int kXPerGroup = P::window_channels;
inline constexpr int kDyPerGroup = P::pixels;

__host__ __device__ constexpr int dy_channel_of(u32 x_channel) { return x_channel / kXPerGroup * kDyPerGroup; }

struct DySizes {
  static constexpr int channels = dy_channel_of(P::channels), pitch = channels;

  __device__ __forceinline__ static int frames() { return P::out_frames; }
  __device__ __forceinline__ static int height() { return P::out_height; }
  __device__ __forceinline__ static int width() { return P::out_width; }
};

// A stage holds a patch of x, and then the tile of dy whose windows lie in it.
inline constexpr int kTileRows = P::threads_down * P::thread_rows;
inline constexpr int kTileColumns = P::threads_across * P::thread_columns;
inline constexpr int kDyPixelBytes = kElementBytes * dy_channel_of(P::block_channels);
inline constexpr int kStageBytes = kPatchBytes + ceil_div(kTileRows * kTileColumns * kDyPixelBytes, 16) * 16;

// Starts filling a stage for the rows of the filter from `first_tap` on.
__device__ __forceinline__ void request_tile(const Tensors& tensors, Address stage, u32 tile, Place first_tap,
                                             int first_channel) {
  const u32 thread = opaque(threadIdx.x);
  const Place origin = tile_origin<kTileRows, kTileColumns>(tile);
  const Place corner = window_corner(origin), skipped = tap_cell(first_tap);
  copy_patch<P::block_channels, P::threads>(
      tensors.weights, {corner.image, corner.z + skipped.z, corner.y + skipped.y, corner.x}, first_channel, thread,
      [&](u32 pixel, u32 channel) { return stage + pixel * kPixelBytes + kElementBytes * channel; });
  copy_box<DySizes, kTileRows, kTileColumns, dy_channel_of(P::block_channels), P::dy_vector, P::threads>(
      tensors.input, origin, dy_channel_of(first_channel), thread,
      [&](u32 pixel, u32 channel) { return stage + kPatchBytes + pixel * kDyPixelBytes + kElementBytes * channel; });
}
