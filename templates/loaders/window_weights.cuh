#pragma once

#include "loaders/window.cuh"

// For a weight gradient, copies [windows][values of a window] tiles of x's im2col matrix.
template <class Tile, int kThreads, bool kAsync>
class WeightLoader {
 public:
  __device__ __forceinline__ explicit WeightLoader(u32 thread) : copy_(thread) {}

  __device__ __forceinline__ void aim(const Tensors& tensors, int group, int first_filter) {
    x_ = tensors.weights;
    group_ = group;
#pragma unroll
    for (int sweep = 0; sweep < Copy::kSweeps; ++sweep) {
      const u32 value = first_filter + copy_.column(sweep);
      values_[sweep] = {value / u32(P::window_channels), int(value % u32(P::window_channels)),
                        value < P::group_filters};
    }
  }

  template <class DepthAt>
  __device__ __forceinline__ void start(Address tile, DepthAt depth_at, int part = 0, int parts = 1) {
    const auto locate = [&](int pass, int sweep) {
      const Depth position = depth_at(copy_.row(pass));
      Window<WeightLayout> window;
      window.aim(position.channel, group_, {Index(P::group_channels)});
      const Source source = window.at(x_, values_[sweep]);
      return Source{source.from, source.valid && position.valid};
    };
    copy_.start(tile, locate, part, parts);
  }

  __device__ __forceinline__ void finish(Address tile) { copy_.finish(tile); }

 private:
  using Copy = TileCopy<Tile, kThreads, P::weight_vector, kAsync>;

  const Element* x_;
  int group_;
  Copy copy_;
  Depth values_[Copy::kSweeps];
};
