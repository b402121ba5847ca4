#pragma once

#include "hopper/tma_matrix.cuh"
#include "wgmma/pixel_tile.cuh"

// Loads pixels that lie in memory as a matrix: a GEMM's A, a pointwise layer's input, or a weight gradient's dy.
class PixelFeed {
 public:
  __device__ __forceinline__ PixelFeed(const Tensors& tensors, u32) : map_(tensors.input_map) { prefetch_map(map_); }

  __device__ __forceinline__ void aim(const Work& work) { boxes_ = {work.group, int(work.pixel_tile * kBlockPixels)}; }

  __device__ __forceinline__ void load(Address stage, Address full, Slice slice) const {
    arrive_expecting(full, kBlockPixels * kRowBytes);
    for_each_part([&](u32 offset, const Boxes& part) { part.load(stage + offset, map_, full, slice); });
  }

  __device__ __forceinline__ void prefetch(Slice slice) const {
    for_each_part([&](u32, const Boxes& part) { part.prefetch(map_, slice); });
  }

 private:
  // A box has at most 256 rows.
  static constexpr int kPartRows = kBlockPixels / P::box_parts;
  using Boxes = MatrixBoxes<P::input_transposed, kPartRows, P::pixel_panel, P::multicast_pixels>;

  template <class Visit>
  __device__ __forceinline__ void for_each_part(Visit visit) const {
#pragma unroll
    for (int row = 0; row < kBlockPixels; row += kPartRows)
      visit(row * kRowBytes, Boxes{boxes_.group, boxes_.first_row + row});
  }

  const TensorMap* map_;
  Boxes boxes_;
};
