#pragma once

#include "hopper/tma_matrix.cuh"

// Loads `taps_per_step` tiles of weights as TMA boxes.
class WeightFeed {
 public:
  __device__ __forceinline__ WeightFeed(const Tensors& tensors, u32) : map_(tensors.weight_map) { prefetch_map(map_); }

  __device__ __forceinline__ void aim(const Work& work) { boxes_ = {work.group, work.first_filter}; }

  __device__ __forceinline__ void load(Address stage, Address full, Slice slice) const {
    arrive_expecting(full, P::taps_per_step * kBlockFilters * kRowBytes);
    // Unless the weights are transposed, one box holds all the taps.
#pragma unroll 1
    for (u32 tap = 0; tap < (P::weights_transposed ? P::taps_per_step : 1); ++tap) {
      boxes_.load(stage + tap * kBlockFilters * kRowBytes, map_, full, {slice.tap + tap, slice.channel});
    }
  }

  __device__ __forceinline__ void prefetch(Slice slice) const { boxes_.prefetch(map_, slice); }

 private:
  const TensorMap* map_;
  MatrixBoxes<P::weights_transposed, kBlockFilters, P::weight_panel, P::multicast_weights> boxes_;
};
