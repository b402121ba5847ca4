#pragma once

#include "hopper/tma_matrix.cuh"
#include "wgmma/pixel_tile.cuh"

// A 1x1 convolution of a second input is more depth of the same product. Its loads follow the layer's own.
class ShortcutFeed {
 public:
  __device__ __forceinline__ explicit ShortcutFeed(const Tensors& tensors) : tensors_(tensors) {}

  __device__ __forceinline__ void aim(const Work& work) {
    const Place first = position_place(work.pixel_tile * kBlockPixels + first_row());
    corner_ = {first.image, 0, first.y * P::shortcut_stride_y, first.x * P::shortcut_stride_x};
    weights_ = {0, work.first_filter};
  }

  __device__ __forceinline__ void load_pixels(Address stage, Address full, u32 chunk) const {
    arrive_expecting(full, kBlockPixels * kRowBytes);
    load_im2col<P::multicast_pixels>(stage + first_row() * kRowBytes, tensors_.shortcut_map, full,
                                     chunk * P::stage_channels, corner_, {});
  }

  __device__ __forceinline__ void load_weights(Address stage, Address full, u32 chunk) const {
    arrive_expecting(full, kBlockFilters * kRowBytes);
    weights_.load(stage, tensors_.shortcut_weight_map, full, {0, int(chunk * P::stage_channels)});
  }

 private:
  __device__ __forceinline__ static int first_row() {
    return P::multicast_pixels ? cluster_rank() * (kBlockPixels / 2) : 0;
  }

  const Tensors& tensors_;
  Place corner_;
  MatrixBoxes<false, kBlockFilters, P::weight_panel, P::multicast_weights> weights_;
};
