#pragma once

#include "hopper/copied_weights.cuh"
#include "wgmma/pixel_tile.cuh"

// Gathers pixels with cp.async, which needs no tensor map.
class PixelFeed {
 public:
  __device__ __forceinline__ PixelFeed(const Tensors& tensors, u32 thread) : tensors_(tensors), loader_(thread) {}

  __device__ __forceinline__ void aim(const Work& work) {
    loader_.aim(tensors_, work.group, Index(work.pixel_tile) * kBlockPixels);
  }

  __device__ __forceinline__ void load(Address stage, Address full, Slice slice) {
    loader_.start(stage, depths_from(slice));
    arrive_after_copies(full);
  }

  __device__ __forceinline__ void prefetch(Slice) const {}  // only TMA can prefetch a box

 private:
  const Tensors& tensors_;
  PixelLoader<OperandTile<P::input_transposed, kBlockPixels, P::stage_channels, P::pixel_panel>, 128, true> loader_;
};
