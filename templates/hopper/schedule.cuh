#pragma once

#include "common/raster.cuh"
#include "hopper/ring.cuh"
#include "hopper/tiling.cuh"

// A unit is what one cluster works on: two tiles that share an operand, or one tile. Clusters take units in turn.
__device__ __forceinline__ u32 units_across() {
  return ceil_div(P::group_filters, kBlockFilters) / (P::multicast_pixels ? 2 : 1);
}

// A grid never has more clusters than a call has units.
__device__ __forceinline__ TileCount units_down(PixelCount pixels) {
  return {P::multicast_weights ? (pixel_tiles_in(pixels) + 1) / 2 : pixel_tiles_in(pixels)};
}

__device__ __forceinline__ TileCount units_in_phase(PixelCount pixels) {
  return {units_down(pixels).count * units_across() * P::groups};
}

__device__ __forceinline__ TileCount units_in(PixelCount pixels) {
  return {units_in_phase(pixels).count * kPhases * P::shares};
}

__device__ __forceinline__ u32 first_unit() { return blockIdx.x / P::cluster; }

__device__ __forceinline__ u32 unit_stride() {
  return P::one_tile_each ? units_in({P::pixels}).count : gridDim.x / P::cluster;
}

struct PhasedUnit {
  u32 index, phase;
};

// Phases differ in length, so a cluster takes every phase of its tiles, each cluster starting with another. The tiles
// that do not fill a round are dealt out phase by phase.
__device__ __forceinline__ PhasedUnit phased(u32 unit, TileCount in_phase) {
  const u32 even = in_phase.count / P::clusters * P::clusters;
  const u32 left = even == in_phase.count ? 1 : in_phase.count - even;  // never a divisor of 0
  if constexpr (kPhases == 1) return {P::shares > 1 ? unit % in_phase.count : unit, 0};
  const int late = unit - even * kPhases;
  if (late >= 0) return {even + late % left, late / left % kPhases};
  const u32 round = unit / P::clusters, cluster = unit % P::clusters;
  return {round / kPhases * P::clusters + cluster, (round + cluster / units_across()) % kPhases};
}

__device__ __forceinline__ Work work_of(u32 unit, PixelCount pixels) {
  const u32 share = P::shares > 1 ? unit / units_in_phase(pixels).count : P::split_k > 1 ? cluster_rank() : 0;
  const PhasedUnit place = phased(unit, units_in_phase(pixels));
  GroupTile tile = group_tile<P::raster>(place.index, units_down(pixels), units_across());
  if constexpr (P::multicast_weights) tile.pixel_tile = 2 * tile.pixel_tile + cluster_rank();
  if constexpr (P::multicast_pixels) tile.filter_tile = 2 * tile.filter_tile + cluster_rank();
  const Phase phase(place.phase, pixels);
  const u64 loads = phase.taps() / kTapsPerLoad * channel_chunks() + kShortcutLoads;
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
