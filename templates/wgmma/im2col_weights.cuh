#pragma once

#include "hopper/tiling.cuh"
#include "ptx/barrier.cuh"
#include "ptx/tma.cuh"

// For a weight gradient, loads x by TMA im2col. Each panel is some channels of one tap, for a run of windows.
// With multicast, each block of the cluster loads half of the run.
class WeightFeed {
 public:
  __device__ __forceinline__ WeightFeed(const Tensors& tensors, u32) : map_(tensors.weight_map) { prefetch_map(map_); }

  __device__ __forceinline__ void aim(const Work& work) {
    group_ = work.group;
    first_value_ = work.first_filter;
  }

  __device__ __forceinline__ void load(Address stage, Address full, Slice slice) const {
    const int half = P::multicast_weights ? cluster_rank() * (P::stage_channels / 2) : 0;
    const Place corner = window_corner(position_place(slice.channel + half));
    arrive_expecting(full, kBlockFilters * kRowBytes);
#pragma unroll 1
    for (u32 column = 0; column < kBlockFilters; column += P::weight_panel) {
      // Panels past the end repeat the last one. Their outputs are not stored.
      const u32 value = min(first_value_ + column, P::group_filters - P::weight_panel);
      load_im2col<P::multicast_weights>(stage + column * kRowBytes + half * P::weight_panel * kElementBytes, map_, full,
                                        group_ * u32(P::window_channels) + value % u32(P::window_channels), corner,
                                        tap_cell(tap_place(value / u32(P::window_channels))));
    }
  }

  __device__ __forceinline__ void prefetch(Slice) const {}  // the taps would ask for the same lines many times

 private:
  const TensorMap* map_;
  u32 group_, first_value_;
};
