#pragma once

#include "common/geometry.cuh"
#include "common/raster.cuh"

// The product is [pixels][depth] x [filters][depth]: rows are output pixels and columns are filters.
inline constexpr int kThreads = 32 * P::block_row_warps * P::block_col_warps;
inline constexpr int kWarpPixels = 16 * P::warp_row_tiles;
inline constexpr int kWarpFilters = 16 * P::warp_col_tiles;
inline constexpr int kBlockPixels = kWarpPixels * P::block_row_warps;
inline constexpr int kBlockFilters = kWarpFilters * P::block_col_warps;
inline constexpr int kStageDepth = 16 * P::chunk;

// A warp's sums, in blocks of 16 pixels by 8 filters.
using WarpSums = float[P::warp_row_tiles][2 * P::warp_col_tiles][4];

struct Tile {
  Index first_pixel;
  int first_channel, first_filter;
  int end_filter;  // of the group
};

__device__ __forceinline__ Tile block_tile() {
  constexpr u32 kPerGroup = ceil_div(kGroupFilters, kBlockFilters);
  constexpr u32 kPixelTiles = (kPixels + kBlockPixels - 1) / kBlockPixels;
  const TileIndex index = raster_order<kPixelTiles, kPerGroup * P::groups, P::raster>(blockIdx.x);
  const int group = index.filter_tile / kPerGroup;
  return {Index(index.pixel_tile) * kBlockPixels, group * kGroupChannels,
          group * kGroupFilters + int(index.filter_tile % kPerGroup) * kBlockFilters, (group + 1) * kGroupFilters};
}

__device__ __forceinline__ Tile warp_tile(Tile block) {
  block.first_pixel += threadIdx.y * kWarpPixels;
  block.first_filter += threadIdx.z * kWarpFilters;
  return block;
}

__device__ __forceinline__ u32 warp_index() { return threadIdx.y + P::block_row_warps * threadIdx.z; }
