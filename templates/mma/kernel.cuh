#pragma once

#include "common/prologue.cuh"
#include "mma/loader.cuh"

__device__ __forceinline__ void reduce_in_turn(Loader& loader, Address stage, u32 first, u32 end, WarpSums& sums) {
#pragma unroll 1
  for (u32 step = first; step < end; ++step) {
    if (step != first) __syncthreads();
    loader.start(stage, step);
    loader.finish(stage);
    finish_copies();
    __syncthreads();
#pragma unroll
    for (int k = 0; k < Fragments::kPerStage; ++k) {
      Fragments fragments;
      fragments.load(stage, k);
      fragments.multiply_into(sums);
    }
  }
}

// Global loads run `stages - 1` steps ahead of the multiplies, and shared-memory loads one set of fragments ahead.
class Pipeline {
 public:
  __device__ __forceinline__ Pipeline(Loader& loader, Address shared) : loader_(loader), shared_(shared) {}

  __device__ __forceinline__ void reduce(u32 first, u32 end, WarpSums& sums) {
    // A share has at least kAhead steps, unless it is of a short phase or a depth that varies. Zeros then fill it up.
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      loader_.start(shared_ + i * kStageBytes, first + i);
      loader_.finish(shared_ + i * kStageBytes);
      commit_copies();
    }
    wait_for_copies<kAhead - 1>();
    __syncthreads();
    next_.load(shared_ + reading_, 0);
#pragma unroll 1
    for (u32 ahead = first + kAhead; ahead < end; ++ahead) step<true>(ahead, sums);
#pragma unroll 1
    for (int i = 0; i < kAhead; ++i) step<false>(end, sums);
  }

 private:
  static constexpr int kAhead = P::stages > 1 ? P::stages - 1 : 1;
  // With time to spare, copies are spread over the step, which keeps them out of the way of the multiplies.
  static constexpr int kParts = P::spread_copies ? Fragments::kPerStage : 1;

  // Multiplies one stage and, if `kLoads`, fills another with step `ahead`.
  template <bool kLoads>
  __device__ __forceinline__ void step(u32 ahead, WarpSums& sums) {
#pragma unroll
    for (int k = 0; k < Fragments::kPerStage; ++k) {
      const Fragments current = next_;
      if (k + 1 < Fragments::kPerStage) next_.load(shared_ + reading_, k + 1);
      if (kLoads && k < kParts) loader_.start(shared_ + writing_, ahead, k, kParts);
      if (k + 1 == Fragments::kPerStage) {
        if (kLoads) loader_.finish(shared_ + writing_);
        commit_copies();
        wait_for_copies<kAhead - 1>();
        __syncthreads();
        writing_ = reading_;
        reading_ = reading_ == kAhead * kStageBytes ? 0 : reading_ + kStageBytes;
        next_.load(shared_ + reading_, 0);
      }
      current.multiply_into(sums);
    }
  }

  Loader& loader_;
  Address shared_;
  // Offsets, since NVVM hangs when it tries to follow a constant address through the loop.
  u32 reading_ = 0, writing_ = kAhead * kStageBytes;
  Fragments next_;
};

// Implicit GEMM with mma.sync. blockIdx.x picks the tile, and blockIdx.y the share of the reduction.
// The headers before this one supply the two loaders, the fragments and the output.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  prefetch_inputs(tensors);
  static_assert(P::stages * kStageBytes <= P::shared_bytes);
  const Tile tile = block_tile(pixels_of(tensors));
  const u64 steps = (tile.phase.taps() * u32(P::group_channels) + kStageDepth - 1) / kStageDepth;
  const u32 share = P::split_k == 1 ? 0 : blockIdx.y;
  const u32 first = steps * share / P::split_k, end = steps * (share + 1) / P::split_k;
  Loader loader(tensors, tile, end, threadIdx.x + 32 * warp_index());
  WarpSums sums = {};
  wait_for_inputs();
  if constexpr (P::stages == 1) {
    reduce_in_turn(loader, shared, first, end, sums);
  } else if (kPhases == 1 || steps > 0) {
    Pipeline(loader, shared).reduce(first, end, sums);
  }
  write_sums(tensors, shared, warp_tile(tile), sums);
}
