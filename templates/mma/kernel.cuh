#pragma once

#include "common/prologue.cuh"
#include "mma/loader.cuh"
#include "ptx/matrix.cuh"

// A warp's operands for one 16-deep step.
struct Fragments {
  u32 pixels[P::warp_row_tiles][4];
  u32 weights[P::warp_col_tiles][4];

  __device__ __forceinline__ void load(Address stage, int k) {
    const u32 lane = threadIdx.x;
    const Address first_pixels =
        stage + tile_offset<kBlockPixels, kStageDepth>(threadIdx.y * kWarpPixels + lane % 16, 16 * k + lane / 16 * 8);
    const Address first_weights = stage + kWeightsInStage +
                                  tile_offset<kBlockFilters, kStageDepth>(
                                      threadIdx.z * kWarpFilters + lane / 16 * 8 + lane % 8, 16 * k + lane / 8 % 2 * 8);
    constexpr int kTileBytes = 16 * 2 * alignment_of(kStageDepth, 64);  // the swizzle repeats every eight rows
#pragma unroll
    for (int m = 0; m < P::warp_row_tiles; ++m) load_matrices(pixels[m], first_pixels + m * kTileBytes);
#pragma unroll
    for (int n = 0; n < P::warp_col_tiles; ++n) load_matrices(weights[n], first_weights + n * kTileBytes);
  }

  __device__ __forceinline__ void multiply_into(WarpSums& sums) const {
#pragma unroll
    for (int m = 0; m < P::warp_row_tiles; ++m) {
#pragma unroll
      for (int i = 0; i < 2 * P::warp_col_tiles; ++i) {
        const int n = m % 2 == 0 ? i : 2 * P::warp_col_tiles - 1 - i;  // back and forth, to reuse an operand
        mma_16x8x16(sums[m][n], pixels[m], weights[n / 2][n % 2 * 2], weights[n / 2][n % 2 * 2 + 1]);
      }
    }
  }
};

__device__ __forceinline__ void reduce_in_turn(Loader& loader, Address stage, u32 first, u32 end, WarpSums& sums) {
#pragma unroll 1
  for (u32 step = first; step < end; ++step) {
    if (step != first) __syncthreads();
    loader.start(stage, step);
    loader.finish(stage);
    finish_copies();
    __syncthreads();
#pragma unroll
    for (int k = 0; k < P::chunk; ++k) {
      Fragments fragments;
      fragments.load(stage, k);
      fragments.multiply_into(sums);
    }
  }
}

// Global loads run `stages - 1` steps ahead of the multiplies, and shared-memory loads one 16-deep step ahead.
class Pipeline {
 public:
  __device__ __forceinline__ Pipeline(Loader& loader, Address shared)
      : loader_(loader), shared_(shared), reading_(shared), writing_(shared + kAhead * kStageBytes) {}

  __device__ __forceinline__ void reduce(u32 first, u32 end, WarpSums& sums) {
    // The host sees to it that every share has at least kAhead steps.
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      loader_.start(shared_ + i * kStageBytes, first + i);
      loader_.finish(shared_ + i * kStageBytes);
      commit_copies();
    }
    wait_for_copies<kAhead - 1>();
    __syncthreads();
    next_.load(reading_, 0);
#pragma unroll 1
    for (u32 ahead = first + kAhead; ahead < end; ++ahead) step<true>(ahead, sums);
#pragma unroll 1
    for (int i = 0; i < kAhead; ++i) step<false>(end, sums);
  }

 private:
  static constexpr int kAhead = P::stages > 1 ? P::stages - 1 : 1;
  // With time to spare, copies are spread over the step, which keeps them out of the way of the multiplies.
  static constexpr int kParts = P::use_async && kAhead > 1 ? P::chunk : 1;

  // Multiplies one stage and, if `kLoads`, fills another with step `ahead`.
  template <bool kLoads>
  __device__ __forceinline__ void step(u32 ahead, WarpSums& sums) {
#pragma unroll
    for (int k = 0; k < P::chunk; ++k) {
      const Fragments current = next_;
      if (k + 1 < P::chunk) next_.load(reading_, k + 1);
      if (kLoads && k < kParts) loader_.start(writing_, ahead, k, kParts);
      if (k + 1 == P::chunk) {
        if (kLoads) loader_.finish(writing_);
        commit_copies();
        wait_for_copies<kAhead - 1>();
        __syncthreads();
        writing_ = reading_;
        reading_ = reading_ == shared_ + kAhead * kStageBytes ? shared_ : reading_ + kStageBytes;
        next_.load(reading_, 0);
      }
      current.multiply_into(sums);
    }
  }

  Loader& loader_;
  Address shared_, reading_, writing_;
  Fragments next_;
};

// Implicit GEMM with mma.sync. blockIdx.x picks the tile, and blockIdx.y the share of the reduction.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  prefetch_inputs(tensors);
  static_assert(P::stages * kStageBytes <= P::shared_bytes);
  constexpr u64 kSteps = (kDepth + kStageDepth - 1) / kStageDepth;
  const u32 share = P::split_k == 1 ? 0 : blockIdx.y;
  const u32 first = kSteps * share / P::split_k, end = kSteps * (share + 1) / P::split_k;
  const Tile tile = block_tile();
  Loader loader(tensors, tile, threadIdx.x + 32 * warp_index());
  WarpSums sums = {};
  wait_for_inputs();
  if constexpr (P::stages > 1) {
    Pipeline(loader, shared).reduce(first, end, sums);
  } else {
    reduce_in_turn(loader, shared, first, end, sums);
  }
  write_sums(tensors, shared, warp_tile(tile), sums);
}
