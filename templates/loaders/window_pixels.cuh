#pragma once

#include "loaders/window.cuh"

// Copies [pixels][depth] tiles of the im2col matrix. Every loader has this interface: `aim` picks the rows or columns
// of the product, and `depth_at(i)` tells `start` which place in the reduction is the tile's i-th.
template <class Tile, int kThreads, bool kAsync>
class PixelLoader {
 public:
  __device__ __forceinline__ explicit PixelLoader(u32 thread) : copy_(thread) {}

  __device__ __forceinline__ void aim(const Tensors& tensors, int group, Index first_pixel) {
    input_ = tensors.input;
#pragma unroll
    for (int pass = 0; pass < Copy::kPasses; ++pass) {
      windows_[pass].aim(first_pixel + copy_.row(pass), group, pixels_of(tensors));
    }
  }

  template <class DepthAt>
  __device__ __forceinline__ void start(Address tile, DepthAt depth_at, int part = 0, int parts = 1) {
    copy_.start(
        tile, [&](int pass, int sweep) { return windows_[pass].at(input_, depth_at(copy_.column(sweep))); }, part,
        parts);
  }

  __device__ __forceinline__ void finish(Address tile) { copy_.finish(tile); }

 private:
  using Copy = TileCopy<Tile, kThreads, P::input_vector, kAsync, !P::input_channels_adjoin>;

  const Element* input_;
  Copy copy_;
  Window<InputLayout> windows_[Copy::kPasses];
};
