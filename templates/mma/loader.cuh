#pragma once

#include "mma/tiling.cuh"

// Fills stages. The reduction runs through taps and channels without a gap, so few channels waste no multiplies.
class Loader {
 public:
  __device__ __forceinline__ Loader(const Tensors& tensors, const Tile& tile, u32 thread)
      : phase_(tile.phase), pixels_(thread), weights_(thread) {
    pixels_.aim(tensors, tile.group, tile.first_pixel);
    weights_.aim(tensors, tile.group, tile.first_filter);
  }

  __device__ __forceinline__ void start(Address stage, u32 step, int part = 0, int parts = 1) {
    const auto depth_at = [&, first = step * kStageDepth](int place) {
      // When a stage lies within one tap, the division is the same for every thread.
      constexpr bool kOneTap = kGroupChannels % kStageDepth == 0;
      const u32 tap = kTaps == 1 ? 0 : (kOneTap ? first : first + place) / kGroupChannels;
      const bool whole = kPhases == 1 && kDepth % kStageDepth == 0;
      return Depth{phase_.tap(tap), int(first + place - tap * kGroupChannels),
                   whole || first + place < phase_.taps() * kGroupChannels};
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
  PixelLoader<PixelPart, kThreads, P::use_async> pixels_;
  WeightLoader<WeightPart, kThreads, P::use_async> weights_;
};
