#pragma once

#include "common/epilogue.cuh"
#include "common/prologue.cuh"
#include "common/swizzle.cuh"
#include "common/wide_outputs.cuh"
#include "ptx/barrier.cuh"
#include "ptx/matrix.cuh"
#include "ptx/wgmma.cuh"
#include "stem/weights.cuh"

// wgmma gives each warp 16 rows of sums. Up to 32 filters take only the first 8 of each, so that all four warps, and
// with them all of a multiprocessor's schedulers, share the epilogue.
inline constexpr u32 kWarpFilters = kGroupFilters <= 32 ? 8 : 16;

// sums[64 filters][n pixels] of the output row whose input starts at `patch_row`. An odd last slice is paired with
// `zeros`.
__device__ __forceinline__ void multiply_row(float (&sums)[P::n / 2], const Weights& weights, Address patch_row,
                                             Address zeros) {
  begin_products();
#pragma unroll
  for (int i = 0; i < kProducts; ++i) {
    const Address first = patch_row + slice_bytes(product_slice(i, 0));
    const Address second = 2 * i + 1 < kSlices ? patch_row + slice_bytes(product_slice(i, 1)) : zeros;
    wgmma_from_registers(sums, weights.products[i], describe_matrix(first, second - first, 128, 0), i > 0);
  }
  commit_products();
  wait_for_products<0>();
  pin(sums);
}

// Finishes the sums, and transposes them into a swizzled [n pixels][64 filters] panel of wide outputs.
__device__ __forceinline__ void stage_row(Address panel, const float (&sums)[P::n / 2], const Terms (&terms)[2]) {
  const u32 lane = threadIdx.x % 32;
  constexpr int kHalves = kWarpFilters / 8;
  const Address first = panel + swizzled<128>(lane / (8 * kHalves) % 2 * 8 + lane % 8,
                                              2 * (threadIdx.x / 32 * kWarpFilters + lane / 8 % kHalves * 8));
#pragma unroll
  for (int j = 0; j < P::n / 16; ++j) {
    u32 pairs[4];
#pragma unroll
    for (int i = 0; i < 2 * kHalves; ++i) {
      const int half = i % kHalves, at = 8 * j + i / kHalves * 4 + 2 * half;
      pairs[i] = wide_pair(finish<2>({sums[at], sums[at + 1]}, {terms[half], terms[half]}, {}).words[0]);
    }
    store_matrices<2 * kHalves, true>(first + j * 16 * 128, pairs);
  }
}

// One warpgroup keeps 64 filters (blockIdx.y) in registers and walks over tiles of `tile_rows` by `n` output pixels.
// The next tile's input arrives while this one is multiplied. The headers before this one supply the loader of rows,
// the tiles and RowWriter.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  prefetch_inputs(tensors);
  const u32 tiles = images_of(tensors) * u32(P::image_tiles);
  constexpr int kPanelBytes = P::n * 128;
  static_assert(2 * kPanelBytes + P::patch_height * kPatchRowBytes <= P::zeros_offset &&
                128 * kDepth <= P::zeros_offset);
  const Address patch = shared + 2 * kPanelBytes, zeros = shared + P::zeros_offset, raw = zeros + 16 * P::n;
  const int first_filter = 64 * blockIdx.y;
  const u32 filter = threadIdx.x / 32 * kWarpFilters + threadIdx.x % 32 / 4;
  const auto origin_of = [&](u32 tile) { return origin_of_tile(in_walking_order(tile, tiles)); };

  for (u32 i = threadIdx.x; i < P::n; i += 128) store_shared<16>(zeros + 16 * i, {});
  Weights weights;
  if constexpr (!P::constant_weights) wait_for_inputs();
  Weights::request(shared, tensors.weights, first_filter);
  if constexpr (P::constant_weights) {
    finish_copies();
    __syncthreads();
    weights.pick(shared, filter);
    wait_for_inputs();
  }
  request_rows(raw, tensors.input, images_of(tensors), window_corner(origin_of(blockIdx.x)));
  const Terms terms[2] = {load_terms(tensors, 0, first_filter + filter).widened(),
                          load_terms(tensors, 0, first_filter + filter + 8).widened()};
  if constexpr (!P::constant_weights) {
    wait_for_copies<0>();
    __syncthreads();
    weights.pick(shared, filter);
  }
  RowWriter writer{tensors, first_filter};
  u32 rows_done = 0;

#pragma unroll 1
  for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const Place origin = origin_of(tile);
    writer.begin(in_walking_order(tile, tiles));
    wait_for_copies<0>();
    __syncthreads();
    repack_rows(patch, raw, window_corner(origin));
    fence_async_proxy();
    __syncthreads();
    if (tile + gridDim.x < tiles)
      request_rows(raw, tensors.input, images_of(tensors), window_corner(origin_of(tile + gridDim.x)));

#pragma unroll 1
    for (int row = 0; row < P::tile_rows && origin.y + row < P::out_height; ++row) {
      float sums[P::n / 2];
      multiply_row(sums, weights, patch + row * P::stride_y * kPatchRowBytes, zeros);
      // Two panels in turn: the barrier of the row between keeps a panel's readers ahead of its next writers.
      const Address panel = shared + rows_done++ % 2 * kPanelBytes;
      if (kGroupFilters % 64 == 0 || first_filter + threadIdx.x / 32 * kWarpFilters < kGroupFilters)
        stage_row(panel, sums, terms);
      writer.store(panel, {origin.image, 0, origin.y + row, origin.x});
    }
  }
  writer.finish();
}
