#pragma once

#include "common/geometry.cuh"
#include "loaders/tile_copy.cuh"

// Copies [depth][pixels] tiles of a transposed A, or of a weight gradient's dy.
template <class Tile, int kThreads, bool kAsync>
class PixelLoader {
 public:
  __device__ __forceinline__ explicit PixelLoader(u32 thread) : copy_(thread) {}

  __device__ __forceinline__ void aim(const Tensors& tensors, int group, Index first_pixel) {
    first_pixel_ = first_pixel + copy_.column(0);
    first_ = tensors.input + (group * InputLayout::group() + first_pixel_ * pixel_stride());
  }

  template <class DepthAt>
  __device__ __forceinline__ void start(Address tile, DepthAt depth_at, int part = 0, int parts = 1) {
    const auto locate = [&](int pass, int sweep) {
      const Depth depth = depth_at(copy_.row(pass));
      const Index row = P::wgrad ? pixel_offset<InputLayout>(depth.channel) : depth.channel * InputLayout::channel();
      const int further = sweep * Copy::kLanesPerRow * P::input_vector;
      const bool exists = P::pixels % (Tile::row_bytes / kElementBytes) == 0 || first_pixel_ + further < P::pixels;
      return Source{as_base(first_ + row) + further * pixel_stride(), depth.valid && exists};
    };
    copy_.start(tile, locate, part, parts);
  }

  __device__ __forceinline__ void finish(Address tile) { copy_.finish(tile); }

 private:
  __device__ __forceinline__ static Index pixel_stride() {
    return P::wgrad ? InputLayout::channel() : InputLayout::row();
  }
  using Copy = TileCopy<Tile, kThreads, P::input_vector, kAsync>;

  const Element* first_;
  Index first_pixel_;
  Copy copy_;
};
