#pragma once

#include "common/epilogue.cuh"
#include "common/row_store.cuh"
#include "mma/tiling.cuh"

// Each warp passes 16 pixels at a time through its own piece of shared memory, so that stores are wide and coalesced.
__device__ __forceinline__ void write_sums(const Tensors& tensors, Address shared, const Tile& tile,
                                           const WarpSums& sums) {
  constexpr int kPitch = kWarpFilters * kOutBytes + 16;  // the extra 16 bytes spread a column over the banks
  static_assert(kThreads / 32 * 16 * kPitch <= P::shared_bytes);
  const u32 lane = threadIdx.x;
  const Address staging = shared + warp_index() * 16 * kPitch;
  const auto address_of = [&](u32 row, u32 column) { return staging + row * kPitch + column * kOutBytes; };
  const RowTransfer<16, kWarpFilters, 32> rows{tile.group, tile.first_filter, lane};

  Several<Terms, 2> terms[2 * P::warp_col_tiles];
#pragma unroll
  for (int i = 0; i < 4 * P::warp_col_tiles; ++i) {
    const int filter = tile.first_filter + i / 2 * 8 + lane % 4 * 2 + i % 2;
    terms[i / 2].at[i % 2] = load_terms(tensors, tile.group, filter).widened();
  }
  __syncthreads();  // every warp is done with the stages

#pragma unroll
  for (int m = 0; m < P::warp_row_tiles; ++m) {
    const auto pixel_of = [&](u32 row) { return tile.phase.pixel(tile.first_pixel + 16 * m + row); };
    if constexpr (P::has_residual) {
      rows.request(tensors.residual, address_of, pixel_of);
      finish_copies();
      __syncwarp();
    }
#pragma unroll
    for (int i = 0; i < 4 * P::warp_col_tiles; ++i) {
      const int n = i / 2, lower = i % 2;
      const Address at = address_of(lane / 4 + 8 * lower, 8 * n + lane % 4 * 2);
      const Outs<2> residual = P::has_residual ? load_shared<2 * kOutBytes>(at) : Outs<2>{};
      store_shared(at, finish(sums[m][n].pair(lower), terms[n], residual));
    }
    __syncwarp();
    rows.store(tensors.output, address_of, pixel_of);
    __syncwarp();
  }
}
