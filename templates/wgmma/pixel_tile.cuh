#pragma once

#include "hopper/tiling.cuh"
#include "ptx/tma.cuh"

// A tile is a run of consecutive positions of the window, and each load brings one tap of them: a block of the im2col
// matrix.
inline constexpr int kTapsPerLoad = 1;
inline constexpr int kPixelGroupBytes = 8 * kRowBytes;
inline constexpr int kSecondConsumerBytes = kConsumerPixels * kRowBytes;

__device__ __forceinline__ u32 pixel_tiles_in(PixelCount pixels) { return tiles_of<kBlockPixels>(pixels).count; }

__device__ __forceinline__ u32 tap_bytes(u32) { return 0; }

// The output pixels of one consumer. A slot is a pixel's place in the product, and a row its place among those stored.
struct OutputRows {
  static constexpr int kCount = kConsumerPixels;
  Phase phase;
  Index first;

  __device__ __forceinline__ OutputRows(const Work& work, int part)
      : phase(work.phase), first(Index(work.pixel_tile) * kBlockPixels + part * kConsumerPixels) {}
  __device__ __forceinline__ static u32 row_of(u32 slot) { return slot; }
  __device__ __forceinline__ Index pixel(u32 row) const { return phase.pixel(first + Index(row)); }
  __device__ __forceinline__ Box box(int group, int filter) const { return {filter, int(first), 0, group}; }
};
