#pragma once

#include "mma/tiling.cuh"

// Split-K: writes this block's share of the sums to partial_sums [split_k][pixels][filters], for a later launch to add.
__device__ __forceinline__ void write_sums(const Tensors& tensors, Address, const Tile& tile, const WarpSums& sums) {
  const u32 lane = threadIdx.x;
  float* slice = tensors.partial_sums + u64(blockIdx.y) * kPixels * P::filters;
#pragma unroll
  for (int i = 0; i < 2 * P::warp_row_tiles; ++i) {
    const Index pixel = tile.first_pixel + 8 * i + lane / 4;
#pragma unroll
    for (int n = 0; n < 2 * P::warp_col_tiles; ++n) {
      const int filter = tile.first_filter + 8 * n + lane % 4 * 2;
      if (pixel >= kPixels || filter >= tile.end_filter) continue;
      const float* pair = &sums[i / 2][n][i % 2 * 2];
      float* to = slice + (pixel * P::filters + filter);
      if constexpr (kGroupFilters % 2 == 0) {
        *reinterpret_cast<float2*>(to) = {pair[0], pair[1]};
      } else {
        to[0] = pair[0];
        if (filter + 1 < tile.end_filter) to[1] = pair[1];
      }
    }
  }
}
