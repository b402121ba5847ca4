#pragma once

#include "common/geometry.cuh"

// A consumer warpgroup multiplies `m_tiles` matrices of 64 rows by one of `n` rows. Either side may be the pixels.
inline constexpr int kConsumerPixels = P::pixels_on_m ? 64 * P::m_tiles : P::n;
inline constexpr int kConsumerFilters = P::pixels_on_m ? P::n : 64 * P::m_tiles;
inline constexpr int kBlockPixels = kConsumerPixels * (P::split_pixels ? 2 : 1);
inline constexpr int kBlockFilters = kConsumerFilters * (P::split_filters ? 2 : 1);

// One pixel's, or one filter's, channels in a stage.
inline constexpr int kRowBytes = 2 * P::stage_channels;
inline constexpr int kChunks = ceil_div(kGroupChannels, P::stage_channels);

using Sums = float[P::m_tiles][P::n / 2];

// Where in the reduction a stage begins.
struct Slice {
  int tap, channel;
};

// The tile that a block works on.
struct Work {
  u32 pixel_tile;
  int first_filter, first_channel;
};

// Clusters lie along x.
__device__ __forceinline__ int cluster_rank() { return blockIdx.x % P::cluster; }
