#pragma once

#include "common/raster.cuh"
#include "hopper/ring.cuh"
#include "hopper/tiling.cuh"

// A unit is what one cluster works on: two tiles that share an operand, or one tile. Clusters take units in turn.
inline constexpr u32 kUnitsDown = P::multicast_weights ? (kPixelTiles + 1) / 2 : kPixelTiles;
inline constexpr u32 kUnitsAcross = ceil_div(kGroupFilters, kBlockFilters) / (P::multicast_pixels ? 2 : 1);
inline constexpr u32 kUnitsInShare = kUnitsDown * kUnitsAcross * P::groups * kPhases;
inline constexpr u32 kUnits = kUnitsInShare * P::shares;

__device__ __forceinline__ u32 first_unit() { return blockIdx.x / P::cluster; }

__device__ __forceinline__ u32 unit_stride() { return P::one_tile_each ? kUnits : gridDim.x / P::cluster; }

__device__ __forceinline__ Work work_of(u32 unit) {
  const u32 share = P::shares > 1 ? unit / kUnitsInShare : P::split_k > 1 ? cluster_rank() : 0;
  const u32 index = (P::shares > 1 ? unit % kUnitsInShare : unit) / kPhases;
  GroupTile tile = group_tile<kUnitsDown, kUnitsAcross, P::raster>(index);
  if constexpr (P::multicast_weights) tile.pixel_tile = 2 * tile.pixel_tile + cluster_rank();
  if constexpr (P::multicast_pixels) tile.filter_tile = 2 * tile.filter_tile + cluster_rank();
  // Phases differ in length, so they rotate from one round to the next, lest a cluster always get the longest.
  constexpr u32 kRotation = (kPhases + 1 - P::clusters % kPhases) % kPhases;
  const Phase phase((unit % kPhases + index * kPhases / P::clusters % kPhases * kRotation) % kPhases);
  const u64 loads = phase.taps() / kTapsPerLoad * kChunks;
  constexpr u32 kShares = P::shares * P::split_k;
  return {phase,
          tile.pixel_tile,
          int(tile.group),
          int(tile.filter_tile * kBlockFilters),
          share,
          u32(loads * share / kShares),
          u32(loads * (share + 1) / kShares)};
}

// Taps vary fastest, so that reads from DRAM are spread over the tile's time and each line is reused while it is in L2.
__device__ __forceinline__ Slice slice_of(const Work& work, u32 load) {
  const u32 per_chunk = work.phase.taps() / kTapsPerLoad;
  return {work.phase.tap(load % per_chunk * kTapsPerLoad), int(load / per_chunk * P::stage_channels)};
}

// A step multiplies one stage of weights. Resident weights have a stage for every step, and are loaded only once.
inline constexpr int kStepsPerLoad = kTapsPerLoad / P::taps_per_step;

using WeightRing =
    Ring<P::weight_stages, P::weight_stage_bytes, 0, P::barrier_offset, P::multicast_weights, !P::resident_weights>;

using PixelRing = Ring<P::pixel_stages, P::pixel_stage_bytes, P::weight_stages * P::weight_stage_bytes,
                       P::barrier_offset + 16 * P::weight_stages, P::multicast_pixels, P::pixels_refilled>;
