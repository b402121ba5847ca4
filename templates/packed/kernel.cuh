#pragma once

#include "common/epilogue.cuh"
#include "common/prologue.cuh"
#include "packed/run.cuh"
#include "ptx/matrix.cuh"

// A GEMM with packed weights. They go from memory straight to registers, and are mma.sync's A: 16 filters to a tile.
// The input is its B: 8 rows to a tile. Lane 4g + t has filters g and g + 8, row g, and the t-th run of each step.
inline constexpr u32 kStepDepth = 4 * kRun;
inline constexpr u32 kWarpFilters = 16 * P::filter_tiles;
inline constexpr u32 kBlockFilters = P::filter_warps * kWarpFilters;
inline constexpr u32 kBlockRows = 8 * P::row_tiles;
inline constexpr u32 kThreads = 32 * P::filter_warps * P::depth_warps;

struct WarpSums {
  float at[P::filter_tiles][P::row_tiles][4];
};

using StepWeights = Several<Several<WeightRun, 2>, P::filter_tiles>;

// Filters past the last repeat it, and are never stored.
__device__ __forceinline__ void load_step(StepWeights& weights, const Tensors& tensors, u32 first_filter, u32 depth) {
#pragma unroll
  for (int i = 0; i < 2 * P::filter_tiles; ++i) {
    const u32 filter = first_filter + 8 * i;
    weights.at[i / 2].at[i % 2].load(tensors.weights, filter < kGroupFilters ? filter : kGroupFilters - 1, depth);
  }
}

__device__ __forceinline__ void multiply_step(WarpSums& sums, const StepWeights& weights, const Tensors& tensors,
                                              Index first_row, u32 depth) {
  InputRun inputs[P::row_tiles];
#pragma unroll
  for (int r = 0; r < P::row_tiles; ++r)
    inputs[r].load(tensors.input, first_row + 8 * r, first_row + 8 * r < pixels_of(tensors).count, depth);
#pragma unroll
  for (int pair = 0; pair < kRun / 2; pair += 2) {
#pragma unroll
    for (int f = 0; f < P::filter_tiles; ++f) {
      const WeightRun &upper = weights.at[f].at[0], &lower = weights.at[f].at[1];
      const u32 a[4] = {upper.pair(pair), lower.pair(pair), upper.pair(pair + 1), lower.pair(pair + 1)};
#pragma unroll
      for (int r = 0; r < P::row_tiles; ++r) mma_16x8(sums.at[f][r], a, inputs[r].pair(pair), inputs[r].pair(pair + 1));
    }
  }
}

// The warps along the depth take turns, each for a round of steps. The next round's weights arrive while one is
// multiplied, and constant ones start to arrive before the previous kernel has ended.
__device__ __forceinline__ WarpSums stream_weights(const Tensors& tensors, u32 first_filter, Index first_row) {
  constexpr u32 kRoundDepth = P::round_steps * kStepDepth, kStride = P::depth_warps * kRoundDepth;
  constexpr int kRounds = ceil_div(kDepth, kStride);
  const u32 first_depth = threadIdx.z * kRoundDepth + threadIdx.x % 4 * kRun;
  StepWeights weights[2][P::round_steps];
  const auto request = [&](int round, int buffer) {
#pragma unroll
    for (int i = 0; i < P::round_steps; ++i)
      load_step(weights[buffer][i], tensors, first_filter, first_depth + round * kStride + i * kStepDepth);
  };
  if constexpr (P::constant_weights) request(0, 0);
  wait_for_inputs();
  if constexpr (!P::constant_weights) request(0, 0);
  WarpSums sums = {};
#pragma unroll 1
  for (int first = 0; first < kRounds; first += 2) {
#pragma unroll
    for (int buffer = 0; buffer < 2; ++buffer) {
      const int round = first + buffer;
      if (round >= kRounds) break;
      if (round + 1 < kRounds) request(round + 1, 1 - buffer);
#pragma unroll
      for (int i = 0; i < P::round_steps; ++i)
        multiply_step(sums, weights[buffer][i], tensors, first_row, first_depth + round * kStride + i * kStepDepth);
    }
  }
  return sums;
}

// While the previous kernel ends, asks L2 for the start of each of the block's filters, and for their scales.
__device__ __forceinline__ void prefetch_weights(const Tensors& tensors, u32 first_filter, u32 thread) {
  constexpr Index kRowBytes = kDepth / kRun * kRunBytes;
  if constexpr (P::dependent_launch && P::prefetch_row_bytes > 0) {
    const char* bytes = reinterpret_cast<const char*>(tensors.weights);
    const auto prefetch = [&](Index start, Index size) {
      if (size >= 16) prefetch_to_l2(bytes + (start & ~Index(15)), size & ~Index(15));
    };
    const u32 filters = min(kBlockFilters, kGroupFilters - first_filter);
    if (thread == 0) prefetch(P::scales_start + 2 * Index(first_filter) * P::row_groups, 2 * filters * P::row_groups);
    for (u32 filter = thread; filter < filters; filter += kThreads)
      prefetch((first_filter + filter) * kRowBytes, P::prefetch_row_bytes);
  }
}

// Shared memory holds [depth warps][block rows][block filters]. Four spare floats in a row spread it over the banks.
__device__ __forceinline__ Address sum_address(Address shared, u32 depth_warp, u32 row, u32 filter) {
  return shared + 4 * ((depth_warp * kBlockRows + row) * (kBlockFilters + 4) + filter);
}

__device__ __forceinline__ void share_sums(const WarpSums& sums, Address shared) {
#pragma unroll
  for (int f = 0; f < P::filter_tiles; ++f) {
#pragma unroll
    for (int r = 0; r < P::row_tiles; ++r) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u32 row = 8 * r + threadIdx.x % 4 * 2 + i % 2;
        const u32 filter = threadIdx.y * kWarpFilters + 16 * f + i / 2 * 8 + threadIdx.x / 4;
        store_shared_float(sum_address(shared, threadIdx.z, row, filter), sums.at[f][r][i]);
      }
    }
  }
}

__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  constexpr u32 kFilterBlocks = ceil_div(kGroupFilters, kBlockFilters);
  const u32 thread = threadIdx.x + 32 * (threadIdx.y + P::filter_warps * threadIdx.z);
  const u32 first_filter = blockIdx.x % kFilterBlocks * kBlockFilters;
  const Index first_row = Index(blockIdx.x / kFilterBlocks) * kBlockRows;
  prefetch_weights(tensors, first_filter, thread);

  const u32 line = threadIdx.x / 4;
  share_sums(stream_weights(tensors, first_filter + threadIdx.y * kWarpFilters + line, first_row + line), shared);
  __syncthreads();

  for (u32 index = thread; index < kBlockRows * kBlockFilters; index += kThreads) {
    const u32 row = index / kBlockFilters, column = index % kBlockFilters, filter = first_filter + column;
    if (filter >= kGroupFilters || first_row + row >= pixels_of(tensors).count) continue;
    float total = 0;
#pragma unroll
    for (u32 warp = 0; warp < P::depth_warps; ++warp)
      total += load_shared_floats<1>(sum_address(shared, warp, row, column)).at[0];
    store_outputs<1>(tensors, output_offset(0, first_row + row, filter), {{total}},
                     {{load_terms(tensors, 0, filter).widened()}});
  }
}
