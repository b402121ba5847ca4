#pragma once

#include "common/epilogue.cuh"
#include "common/partial_sums.cuh"
#include "common/prologue.cuh"
#include "gemv/step.cuh"

// A block's threads form a grid of filters by depth. Neighbours in a warp read neighbouring weights.
inline constexpr u32 kDepthThreads = P::threads / P::filter_threads;
inline constexpr u32 kBlockFilters = P::filter_threads * kThreadFilters;
inline constexpr u32 kDepthLanes = P::weights_transposed ? 32 / P::filter_threads : smaller(32, kDepthThreads);
inline constexpr u32 kDepthWarps = kDepthThreads / kDepthLanes;

__device__ __forceinline__ u32 filter_thread() {
  return P::weights_transposed ? threadIdx.x % P::filter_threads : threadIdx.x / kDepthThreads;
}

__device__ __forceinline__ u32 depth_thread() {
  return P::weights_transposed ? threadIdx.x / P::filter_threads : threadIdx.x % kDepthThreads;
}

// Each weight is used once, so it goes straight to registers. The loads of several steps are in flight together.
__device__ __forceinline__ ThreadSums stream_weights(const Tensors& tensors, int group, u32 first_filter, u32 share) {
  constexpr u32 kStepDepth = kDepthThreads * kThreadDepth;
  const Element* input = tensors.input + group * InputLayout::group();
  const Element* weights = tensors.weights + group * WeightLayout::group();
  const u32 filter = first_filter + filter_thread() * kThreadFilters;
  u32 depth = share * P::rounds * P::round_steps * kStepDepth + depth_thread() * kThreadDepth;
  ThreadSums sums = {};
#pragma unroll 1
  for (int round = 0; round < P::rounds; ++round, depth += P::round_steps * kStepDepth) {
    Step steps[P::round_steps];
#pragma unroll
    for (int i = 0; i < P::round_steps; ++i)
      steps[i].load(input, weights, PixelRun(tensors), filter, depth + i * kStepDepth);
#pragma unroll
    for (int i = 0; i < P::round_steps; ++i) steps[i].multiply(sums);
  }
  return sums;
}

// Shared memory holds each warp's sums as [depth warps][pixels][block filters].
__device__ __forceinline__ Address warp_sum_address(Address shared, u32 warp, u32 pixel, u32 filter) {
  return shared + 4 * ((warp * u32(P::block_pixels) + pixel) * kBlockFilters + filter);
}

__device__ __forceinline__ void add_within_warp(const ThreadSums& sums, Address shared) {
  constexpr int kLanesApart = P::weights_transposed ? P::filter_threads : 1;
#pragma unroll
  for (int pixel = 0; pixel < P::block_pixels; ++pixel) {
#pragma unroll
    for (int f = 0; f < kThreadFilters; ++f) {
      Sum sum = sums.at[pixel].at[f];
#pragma unroll
      for (int lanes = kDepthLanes / 2; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes * kLanesApart);
      const Address to =
          warp_sum_address(shared, depth_thread() / kDepthLanes, pixel, filter_thread() * kThreadFilters + f);
      if (depth_thread() % kDepthLanes == 0) store_shared<4>(to, {{bits_of(sum)}});
    }
  }
}

// Multiplies a few pixels by `kBlockFilters` filters. blockIdx.y picks a share of the depth. It is a template because
// `partial_sums` exists only if there are several.
template <class Pointers>
__device__ __forceinline__ void run(const Pointers& tensors, Address shared) {
  constexpr u32 kTiles = ceil_div(kGroupFilters, kBlockFilters);
  prefetch_inputs(tensors);
  const int group = P::groups == 1 ? 0 : blockIdx.x / kTiles;
  const u32 first_filter = (blockIdx.x - group * kTiles) * kBlockFilters, share = P::shares == 1 ? 0 : blockIdx.y;
  // The filter that this thread finishes.
  const u32 column = threadIdx.x % kBlockFilters, filter = first_filter + column;
  wait_for_inputs();

  const StoredTerms terms = P::shares == 1 ? load_terms(tensors, group, filter) : StoredTerms{};
  add_within_warp(stream_weights(tensors, group, first_filter, share), shared);
  __syncthreads();
  if (filter >= kGroupFilters) return;
  const PixelRun pixels(tensors);
  for (u32 pixel = threadIdx.x / kBlockFilters; pixel < P::block_pixels; pixel += P::threads / kBlockFilters) {
    if (pixel >= pixels.count) return;
    Several<Sum, 1> total = {};
#pragma unroll
    for (u32 warp = 0; warp < kDepthWarps; ++warp) {
      total.at[0] += sum_from(load_shared<4>(warp_sum_address(shared, warp, pixel, column)).words[0]);
    }
    if constexpr (P::shares > 1) {
      store_partial_sums(tensors.partial_sums, share, group, pixels.first + pixel, filter, total);
    } else {
      store_outputs<1>(tensors, output_offset(group, pixels.first + pixel, filter), total, {{terms.widened()}});
    }
  }
}
