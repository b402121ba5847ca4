#pragma once

#include "common/partial_sums.cuh"
#include "mma/tiling.cuh"

// Split-K: writes this block's share of the sums, for a later launch to add.
__device__ __forceinline__ void write_sums(const Tensors& tensors, Address, const Tile& tile, const WarpSums& sums) {
  const u32 lane = threadIdx.x;
#pragma unroll
  for (int i = 0; i < 2 * P::warp_row_tiles; ++i) {
    const Index pixel = tile.phase.pixel(tile.first_pixel + 8 * i + lane / 4);
#pragma unroll
    for (int n = 0; n < 2 * P::warp_col_tiles; ++n) {
      store_partial_sums(tensors.partial_sums, blockIdx.y, tile.group, pixel, tile.first_filter + 8 * n + lane % 4 * 2,
                         sums[i / 2][n].pair(i % 2));
    }
  }
}
