#pragma once

#include "common/window.cuh"
#include "mma/tiling.cuh"

// A stage holds the pixels' tile, then the weights' tile.
inline constexpr int kWeightsInStage = 2 * kBlockPixels * kStageDepth;
inline constexpr int kStageBytes = 2 * (kBlockPixels + kBlockFilters) * kStageDepth;

// Fills stages. The reduction runs through taps and channels without a gap, so few channels waste no multiplies.
class Loader {
 public:
  __device__ __forceinline__ Loader(const Tensors& tensors, const Tile& tile, u32 thread)
      : tensors_(tensors), tile_(tile), pixels_(thread), weights_(thread) {
#pragma unroll
    for (int pass = 0; pass < PixelCopy::kPasses; ++pass) {
      windows_[pass].aim(tile.first_pixel + pixels_.row(pass), tile.first_channel);
    }
  }

  __device__ __forceinline__ void start(Address stage, u32 step, int part = 0, int parts = 1) {
    const u32 first = step * kStageDepth;
    const auto in_depth = [&](int column) { return kDepth % kStageDepth == 0 || first + column < kDepth; };
    pixels_.start(
        stage,
        [&](int pass, int column) {
          // When a stage lies within one tap, the division is the same for every thread.
          constexpr bool kOneTap = kGroupChannels % kStageDepth == 0;
          const u32 tap = kTaps == 1 ? 0 : (kOneTap ? first : first + column) / kGroupChannels;
          return windows_[pass].at(tensors_.input, tap, first + column - tap * kGroupChannels, in_depth(column));
        },
        part, parts);
    const Half* weights = tensors_.weights + ((tile_.first_filter + weights_.row(0)) * kDepth + first);
    weights_.start(
        stage + kWeightsInStage,
        [&](int pass, int column) {
          const bool exists =
              kGroupFilters % kBlockFilters == 0 || tile_.first_filter + weights_.row(pass) < tile_.end_filter;
          return Source{as_base(weights + column) + pass * WeightCopy::kRowsPerPass * kDepth,
                        exists && in_depth(column)};
        },
        part, parts);
  }

  __device__ __forceinline__ void finish(Address stage) {
    pixels_.finish(stage);
    weights_.finish(stage + kWeightsInStage);
  }

 private:
  using PixelCopy = TileCopy<kBlockPixels, kStageDepth, kThreads, P::vector, P::use_async>;
  using WeightCopy = TileCopy<kBlockFilters, kStageDepth, kThreads, P::vector, P::use_async>;

  const Tensors& tensors_;
  Tile tile_;
  PixelCopy pixels_;
  WeightCopy weights_;
  Window windows_[PixelCopy::kPasses];
};
