#pragma once

#include "hopper/tiling.cuh"
#include "ptx/tma.cuh"

// A tile is a run of consecutive output pixels, and each load brings one tap of them: a block of the im2col matrix.
inline constexpr u32 kPixelTiles = (kPixels + kBlockPixels - 1) / kBlockPixels;
inline constexpr int kTapsPerLoad = 1;
inline constexpr int kLoads = kTaps * kChunks;
inline constexpr int kPixelGroupBytes = 8 * kRowBytes;
inline constexpr int kSecondConsumerBytes = kConsumerPixels * kRowBytes;

// Taps vary fastest, so that reads from DRAM are spread over the tile's time and each line is reused while it is in L2.
__device__ __forceinline__ Slice slice_of(u32 load) {
  return {int(load % kTaps), int(load / kTaps * P::stage_channels)};
}

__device__ __forceinline__ u32 tap_bytes(u32) { return 0; }

// The output pixels of one consumer. A slot is a pixel's place in the product, and a row its place among those stored.
struct OutputRows {
  static constexpr int kCount = kConsumerPixels;
  Index first;

  __device__ __forceinline__ OutputRows(u32 pixel_tile, int part)
      : first(Index(pixel_tile) * kBlockPixels + part * kConsumerPixels) {}
  __device__ __forceinline__ static u32 row_of(u32 slot) { return slot; }
  __device__ __forceinline__ Index pixel(u32 row) const {
    return first + Index(row) < kPixels ? first + Index(row) : -1;
  }
};

__device__ __forceinline__ void store_panel(const TensorMap* map, Address from, const OutputRows& rows, int filter) {
  store_box_2d(map, from, filter, rows.first);
}
