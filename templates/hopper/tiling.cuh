#pragma once

#include "common/phase.cuh"

// A consumer warpgroup multiplies `m_tiles` matrices of 64 rows by one of `n` rows. Either side may be the pixels.
inline constexpr int kConsumerPixels = P::pixels_on_m ? 64 * P::m_tiles : P::n;
inline constexpr int kConsumerFilters = P::pixels_on_m ? P::n : 64 * P::m_tiles;
inline constexpr int kBlockPixels = kConsumerPixels * (P::split_pixels ? 2 : 1);
inline constexpr int kBlockFilters = kConsumerFilters * (P::split_filters ? 2 : 1);

// One pixel's, or one filter's, channels in a stage. A transposed operand takes as much room, but lies in panels of
// [stage_channels][pixel_panel or weight_panel].
inline constexpr int kRowBytes = P::stage_channels * kElementBytes;

__device__ __forceinline__ int channel_chunks() { return ceil_div(P::group_channels, P::stage_channels); }

// The loads of a shortcut follow the layer's own.
inline constexpr int kShortcutLoads = ceil_div(P::shortcut_channels, P::stage_channels);

using Sums = Sum[P::m_tiles][P::n / 2];

// Where in the reduction a stage begins.
struct Slice {
  u32 tap;
  int channel;
};

// The tile that a block works on, and its share of the reduction: the loads from `first_load` up to `end_load`.
struct Work {
  Phase phase;
  u32 pixel_tile;
  int group, first_filter;
  u32 share, first_load, end_load;
};

// Clusters lie along x.
__device__ __forceinline__ int cluster_rank() { return blockIdx.x % P::cluster; }
