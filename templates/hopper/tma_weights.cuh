#pragma once

#include "hopper/tiling.cuh"
#include "ptx/barrier.cuh"
#include "ptx/tma.cuh"

// Loads [taps_per_step][block filters][stage_channels] weights as a TMA box, with zeros past the last channel and
// filter. With multicast, each block of the cluster loads half of the filters.
class WeightFeed {
 public:
  __device__ __forceinline__ WeightFeed(const Tensors& tensors, u32) : map_(tensors.weight_map) { prefetch_map(map_); }

  __device__ __forceinline__ void load(Address stage, Address full, int first_filter, Slice slice) const {
    arrive_expecting(full, P::taps_per_step * kBlockFilters * kRowBytes);
    const int row = first_row();
    load_box_3d<P::multicast_weights>(stage + row * kRowBytes, map_, full, slice.channel, first_filter + row,
                                      slice.tap);
  }

  __device__ __forceinline__ void prefetch(int first_filter, Slice slice) const {
    prefetch_box_3d(map_, slice.channel, first_filter + first_row(), slice.tap);
  }

 private:
  __device__ __forceinline__ static int first_row() {
    return P::multicast_weights ? cluster_rank() * (kBlockFilters / 2) : 0;
  }
  const TensorMap* map_;
};
