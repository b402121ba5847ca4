#pragma once

#include "common/tile_copy.cuh"
#include "hopper/tiling.cuh"

// Copies [taps_per_step][block filters][stage_channels] weights with cp.async, which needs no tensor map.
class WeightFeed {
 public:
  __device__ __forceinline__ WeightFeed(const Tensors& tensors, u32 thread)
      : weights_(tensors.weights), copy_(thread) {}

  __device__ __forceinline__ void load(Address stage, Address full, int first_filter, Slice slice) {
#pragma unroll 1
    for (int tap = 0; tap < P::taps_per_step; ++tap) {
      const Half* first =
          weights_ + ((first_filter + copy_.row(0)) * kDepth + (slice.tap + tap) * kGroupChannels + slice.channel);
      copy_.start(stage + tap * kBlockFilters * kRowBytes, [&](int pass, int column) {
        const bool has_filter = P::filters % kBlockFilters == 0 || first_filter + copy_.row(pass) < P::filters;
        const bool has_channel = kGroupChannels % P::stage_channels == 0 || slice.channel + column < kGroupChannels;
        return Source{as_base(first + column) + pass * Copy::kRowsPerPass * kDepth, has_filter && has_channel};
      });
    }
    arrive_after_copies(full);
  }

  __device__ __forceinline__ void prefetch(int, Slice) const {}  // only TMA can prefetch a box

 private:
  using Copy = TileCopy<kBlockFilters, P::stage_channels, 128, P::vector, true>;

  const Half* weights_;
  Copy copy_;
};
