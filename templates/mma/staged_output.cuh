#pragma once

#include "common/epilogue.cuh"
#include "common/row_store.cuh"
#include "mma/tiling.cuh"

// Each warp passes 16 pixels at a time through its own piece of shared memory, so that stores are wide and coalesced.
__device__ __forceinline__ void write_sums(const Tensors& tensors, Address shared, const Tile& tile,
                                           const WarpSums& sums) {
  constexpr int kPitch = 2 * kWarpFilters + 16;  // the extra 16 bytes spread a column over the banks
  static_assert(kThreads / 32 * 16 * kPitch <= P::shared_bytes);
  const u32 lane = threadIdx.x;
  const Address staging = shared + warp_index() * 16 * kPitch;
  const auto address_of = [&](u32 row, u32 column) { return staging + row * kPitch + 2 * column; };

  float bias[2 * P::warp_col_tiles][2];
#pragma unroll
  for (int i = 0; i < 4 * P::warp_col_tiles; ++i) {
    bias[i / 2][i % 2] = load_bias(tensors, tile.first_filter + i / 2 * 8 + lane % 4 * 2 + i % 2);
  }
  __syncthreads();  // every warp is done with the stages

#pragma unroll
  for (int m = 0; m < P::warp_row_tiles; ++m) {
#pragma unroll
    for (int i = 0; i < 4 * P::warp_col_tiles; ++i) {
      const int n = i / 2, half = i % 2;
      store_shared<2>(address_of(lane / 4 + 8 * half, 8 * n + lane % 4 * 2),
                      {{finish_pair(sums[m][n][2 * half], sums[m][n][2 * half + 1], bias[n][0], bias[n][1])}});
    }
    __syncwarp();
    store_rows<16, kWarpFilters, 32>(tensors.output, tile.first_filter, tile.end_filter, lane, address_of,
                                     [&](u32 row) {
                                       const Index pixel = tile.first_pixel + 16 * m + row;
                                       return pixel < kPixels ? pixel : -1;
                                     });
    __syncwarp();
  }
}
