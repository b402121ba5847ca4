#pragma once

#include "hopper/tiling.cuh"
#include "loaders/tile_copy.cuh"

// The place in the reduction of each of a stage's channels.
__device__ __forceinline__ auto depths_from(Slice slice) {
  return [=](int place) {
    const int channel = slice.channel + place;
    return Depth{slice.tap, channel, P::group_channels % P::stage_channels == 0 || channel < P::group_channels};
  };
}

// Copies `taps_per_step` tiles of weights with cp.async, which needs no tensor map.
class WeightFeed {
 public:
  __device__ __forceinline__ WeightFeed(const Tensors& tensors, u32 thread) : tensors_(tensors), loader_(thread) {}

  __device__ __forceinline__ void aim(const Work& work) { loader_.aim(tensors_, work.group, work.first_filter); }

  __device__ __forceinline__ void load(Address stage, Address full, Slice slice) {
#pragma unroll 1
    for (u32 tap = 0; tap < P::taps_per_step; ++tap) {
      loader_.start(stage + tap * kBlockFilters * kRowBytes, depths_from({slice.tap + tap, slice.channel}));
    }
    arrive_after_copies(full);
  }

  __device__ __forceinline__ void prefetch(Slice) const {}  // only TMA can prefetch a box

 private:
  const Tensors& tensors_;
  WeightLoader<OperandTile<P::weights_transposed, kBlockFilters, P::stage_channels, P::weight_panel>, 128, true>
      loader_;
};
