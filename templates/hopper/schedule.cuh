#pragma once

#include "common/raster.cuh"
#include "hopper/ring.cuh"
#include "hopper/tiling.cuh"

// A unit is what one cluster works on: two tiles that share an operand, or one tile. Clusters take units in turn.
inline constexpr u32 kFilterTilesPerGroup = ceil_div(kGroupFilters, kBlockFilters);
inline constexpr u32 kUnitsDown = P::multicast_weights ? (kPixelTiles + 1) / 2 : kPixelTiles;
inline constexpr u32 kUnitsAcross = kFilterTilesPerGroup * P::groups / (P::multicast_pixels ? 2 : 1);
inline constexpr u32 kUnits = kUnitsDown * kUnitsAcross;

__device__ __forceinline__ u32 first_unit() { return blockIdx.x / P::cluster; }

__device__ __forceinline__ u32 unit_stride() { return P::one_tile_each ? kUnits : gridDim.x / P::cluster; }

__device__ __forceinline__ Work work_of(u32 unit) {
  TileIndex tile = raster_order<kUnitsDown, kUnitsAcross, P::raster>(unit);
  if constexpr (P::multicast_weights) tile.pixel_tile = 2 * tile.pixel_tile + cluster_rank();
  if constexpr (P::multicast_pixels) tile.filter_tile = 2 * tile.filter_tile + cluster_rank();
  return {tile.pixel_tile, int(tile.filter_tile * kBlockFilters),
          int(tile.filter_tile / kFilterTilesPerGroup * kGroupChannels)};
}

// This block's share of the reduction is the loads from share_start(0) up to share_start(1).
__device__ __forceinline__ u32 share_start(int ahead) {
  return kLoads * ((P::split_k == 1 ? 0 : cluster_rank()) + ahead) / P::split_k;
}

// A step multiplies one stage of weights. Resident weights have a stage for every step, and are loaded only once.
inline constexpr int kStepsPerLoad = kTapsPerLoad / P::taps_per_step;

using WeightRing =
    Ring<P::weight_stages, P::weight_stage_bytes, 0, P::barrier_offset, P::multicast_weights, !P::resident_weights>;

using PixelRing = Ring<P::pixel_stages, P::pixel_stage_bytes, P::weight_stages * P::weight_stage_bytes,
                       P::barrier_offset + 16 * P::weight_stages, P::multicast_pixels, P::pixels_refilled>;
