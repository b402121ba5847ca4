#pragma once

#include "common/phase.cuh"
#include "common/raster.cuh"
#include "common/values.cuh"
#include "loaders/tile_copy.cuh"

// The product is [pixels][depth] x [filters][depth]: rows are output pixels and columns are filters.
inline constexpr int kThreads = 32 * P::block_row_warps * P::block_col_warps;
inline constexpr int kWarpPixels = 16 * P::warp_row_tiles;
inline constexpr int kWarpFilters = 16 * P::warp_col_tiles;
inline constexpr int kBlockPixels = kWarpPixels * P::block_row_warps;
inline constexpr int kBlockFilters = kWarpFilters * P::block_col_warps;
inline constexpr int kStageDepth = 32 * P::chunk / kElementBytes;

// An operand's part of a stage.
template <bool kTransposed, int kExtent>
struct StagePart : OperandTile<kTransposed, kExtent, kStageDepth, alignment_of(kExtent, 128 / kElementBytes)> {
  static constexpr bool transposed = kTransposed;

  // Of the value for a pixel or filter at some depth.
  __device__ __forceinline__ static u32 at(u32 row, u32 depth) {
    return kTransposed ? StagePart::offset(depth, row * kElementBytes) : StagePart::offset(row, depth * kElementBytes);
  }
};

// A stage holds the pixels, then the weights.
using PixelPart = StagePart<P::input_transposed, kBlockPixels>;
using WeightPart = StagePart<P::weights_transposed, kBlockFilters>;
inline constexpr int kWeightsInStage = 32 * P::chunk * kBlockPixels;
inline constexpr int kStageBytes = 32 * P::chunk * (kBlockPixels + kBlockFilters);

// Of 16 pixels by 8 filters, a thread has two sums side by side, and the two that lie eight pixels below.
template <bool kHalves>
struct SumBlock {
  Sum at[4];

  __device__ __forceinline__ Several<Sum, 2> pair(int lower) const { return {at[2 * lower], at[2 * lower + 1]}; }
};
template <>
struct SumBlock<true> {
  u32 at[2];

  __device__ __forceinline__ Floats<2> pair(int lower) const { return widen_halves(at[lower]); }
};

using WarpSums = SumBlock<P::half_sums>[P::warp_row_tiles][2 * P::warp_col_tiles];

struct Tile {
  Phase phase;
  Index first_pixel;
  int group, first_filter;
};

__device__ __forceinline__ Tile block_tile(PixelCount pixels) {
  const GroupTile tile = group_tile<P::raster>(blockIdx.x / kPhases, tiles_of<kBlockPixels>(pixels),
                                               ceil_div(P::group_filters, kBlockFilters));
  return {Phase(blockIdx.x % kPhases, pixels), Index(tile.pixel_tile) * kBlockPixels, int(tile.group),
          int(tile.filter_tile) * kBlockFilters};
}

__device__ __forceinline__ Tile warp_tile(Tile block) {
  block.first_pixel += threadIdx.y * kWarpPixels;
  block.first_filter += threadIdx.z * kWarpFilters;
  return block;
}

__device__ __forceinline__ u32 warp_index() { return threadIdx.y + P::block_row_warps * threadIdx.z; }
