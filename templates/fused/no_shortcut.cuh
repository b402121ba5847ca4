#pragma once

#include "hopper/tiling.cuh"

// In place of fused/shortcut.cuh.
struct ShortcutFeed {
  __device__ __forceinline__ explicit ShortcutFeed(const Tensors&) {}
  __device__ __forceinline__ void aim(const Work&) {}
  __device__ __forceinline__ void load_pixels(Address, Address, u32) const {}
  __device__ __forceinline__ void load_weights(Address, Address, u32) const {}
};
