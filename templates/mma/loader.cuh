#pragma once

#include "mma/tiling.cuh"

// Fills stages. The reduction runs through taps and channels without a gap, so few channels waste no multiplies.
class Loader {
 public:
  __device__ __forceinline__ Loader(const Tensors& tensors, const Tile& tile, u32 end_step, u32 thread)
      : phase_(tile.phase),
        end_(min(end_step * kStageDepth, phase_.taps() * u32(P::group_channels))),
        pixels_(thread),
        weights_(thread) {
    pixels_.aim(tensors, tile.group, tile.first_pixel);
    weights_.aim(tensors, tile.group, tile.first_filter);
  }

  __device__ __forceinline__ void start(Address stage, u32 step, int part = 0, int parts = 1) {
    const auto depth_at = [&, first = step * kStageDepth](int place) {
      // When a stage lies within one tap, the division is the same for every thread.
      const bool one_tap = !P::depth_varies && P::group_channels % kStageDepth == 0;
      const u32 tap = kTaps == 1 ? 0 : (one_tap ? first : first + place) / P::group_channels;
      const bool whole = !P::depth_varies && kPhases == 1 && Index(kTaps) * P::group_channels % kStageDepth == 0;
      return Depth{phase_.tap(tap), int(first + place - tap * P::group_channels),
                   whole || first + place < (P::depth_varies ? end_ : phase_.taps() * P::group_channels)};
    };
    pixels_.start(stage, depth_at, part, parts);
    weights_.start(stage + kWeightsInStage, depth_at, part, parts);
  }

  __device__ __forceinline__ void finish(Address stage) {
    pixels_.finish(stage);
    weights_.finish(stage + kWeightsInStage);
  }

 private:
  Phase phase_;
  u32 end_;  // of its share of the depth. If that varies, the pipeline may be longer than the share.
  PixelLoader<PixelPart, kThreads, P::use_async> pixels_;
  WeightLoader<WeightPart, kThreads, P::use_async> weights_;
};
