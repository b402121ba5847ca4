#pragma once

#include "common/geometry.cuh"
#include "loaders/tile_copy.cuh"

// Copies [filters][depth] tiles of the weights, or [depth][filters] tiles if they are transposed.
template <class Tile, int kThreads, bool kAsync>
class WeightLoader {
 public:
  __device__ __forceinline__ explicit WeightLoader(u32 thread) : copy_(thread) {}

  __device__ __forceinline__ void aim(const Tensors& tensors, int group, int first_filter) {
    first_filter_ = first_filter + (kTransposed ? copy_.column(0) : copy_.row(0));
    first_ = tensors.weights + (group * WeightLayout::group() + first_filter_ * WeightLayout::row());
  }

  template <class DepthAt>
  __device__ __forceinline__ void start(Address tile, DepthAt depth_at, int part = 0, int parts = 1) {
    const auto locate = [&](int pass, int sweep) {
      const Depth depth = depth_at(kTransposed ? copy_.row(pass) : copy_.column(sweep));
      const int further = kTransposed ? sweep * Copy::kLanesPerRow * P::weight_vector : pass * Copy::kRowsPerPass;
      const bool exists = P::group_filters % kFilters == 0 || first_filter_ + further < P::group_filters;
      const Index offset = int(depth.tap) * WeightLayout::cell() + depth.channel * WeightLayout::channel();
      return Source{as_base(first_ + offset) + further * WeightLayout::row(), depth.valid && exists};
    };
    copy_.start(tile, locate, part, parts);
  }

  __device__ __forceinline__ void finish(Address tile) { copy_.finish(tile); }

 private:
  static constexpr bool kTransposed = P::weights_transposed;
  static constexpr int kFilters = kTransposed ? Tile::row_bytes / kElementBytes : Tile::rows;
  using Copy = TileCopy<Tile, kThreads, P::weight_vector, kAsync>;

  const Element* first_;
  int first_filter_;
  Copy copy_;
};
