#pragma once

#include "chain/layers.cuh"
#include "common/prologue.cuh"
#include "ptx/async_copy.cuh"

// Shared memory holds all of the first layer's weights, the block's part of the second's, and the values in between.
inline constexpr int kSecondWeights = kElementBytes * Layer0::filters * Layer0::channels;
inline constexpr int kHidden = kSecondWeights + kElementBytes * P::block_filters * Layer1::channels;

__device__ __forceinline__ void copy_weights(Address to, const char* from, u32 bytes) {
  for (u32 byte = 16 * threadIdx.x; byte < bytes; byte += 16 * P::threads)
    copy_or_zero<16>(to + byte, from + byte, true);
}

template <class Layer>
__device__ __forceinline__ u32 finish_one(float sum, const RunTerms<1>& terms) {
  return round_pair<Layer>(before_relu<Layer>(sum, terms, 0, 0), 0) & 0xFFFF;
}

// Two pointwise layers of very few pixels, as in squeeze-and-excitation. A block takes one pixel, and some of the
// second layer's filters (blockIdx.y). It has all its weights before the previous kernel ends.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  constexpr int kWarps = P::threads / 32, kVectors = Layer0::channels / 8, kLaneVectors = ceil_div(kVectors, 32);
  constexpr int kWarpFilters = ceil_div(Layer0::filters, kWarps),
                kThreadFilters = ceil_div(P::block_filters, P::threads);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, first_filter = blockIdx.y * P::block_filters;
  const int filters = min(P::block_filters, Layer1::filters - first_filter);
  copy_weights(shared, tensors.weights0, kSecondWeights);
  copy_weights(shared + kSecondWeights, tensors.weights1 + kElementBytes * first_filter * Layer1::channels,
               kElementBytes * filters * Layer1::channels);
  RunTerms<1> first_terms[kWarpFilters], second_terms[kThreadFilters];
#pragma unroll
  for (int i = 0; i < kWarpFilters; ++i) {
    first_terms[i] = TermFormat<Layer0>::from_global<1>(tensors.bias0, min(warp + i * kWarps, Layer0::filters - 1));
  }
#pragma unroll
  for (int i = 0; i < kThreadFilters; ++i) {
    second_terms[i] = TermFormat<Layer1>::from_global<1>(
        tensors.bias1, first_filter + min(int(threadIdx.x) + i * P::threads, filters - 1));
  }
  finish_copies();
  __syncthreads();

  // A warp takes each of its filters' sums along the channels.
  wait_for_inputs();
  Floats<8> inputs[kLaneVectors] = {};
#pragma unroll
  for (int v = 0; v < kLaneVectors; ++v) {
    const char* from = tensors.input + kElementBytes * ((long long)blockIdx.x * P::input_pitch + 8 * (lane + 32 * v));
    if (lane + 32 * v < kVectors) inputs[v] = unpack<P::format, 8>(load_global<8 * kElementBytes>(from));
  }
#pragma unroll
  for (int i = 0; i < kWarpFilters; ++i) {
    const int filter = min(warp + i * kWarps, Layer0::filters - 1);
    float sum = 0;
#pragma unroll
    for (int v = 0; v < kLaneVectors; ++v) {
      if (lane + 32 * v >= kVectors) continue;
      const Floats<8> weights = unpack<P::format, 8>(
          load_shared<8 * kElementBytes>(shared + 8 * kElementBytes * (filter * kVectors + lane + 32 * v)));
#pragma unroll
      for (int c = 0; c < 8; ++c) sum += weights.at[c] * inputs[v].at[c];
    }
#pragma unroll
    for (int other = 16; other > 0; other /= 2) sum += __shfl_xor_sync(~0u, sum, other);
    if (lane == 0 && warp + i * kWarps == filter) {
      store_shared_float(shared + kHidden + 4 * filter, to_float<P::format>(finish_one<Layer0>(sum, first_terms[i])));
    }
  }
  __syncthreads();

  // A thread takes each of its outputs alone.
  constexpr int kRun = alignment_of(Layer1::channels, 4);
#pragma unroll
  for (int i = 0; i < kThreadFilters; ++i) {
    const int filter = threadIdx.x + i * P::threads;
    if (filter >= filters) break;
    float sum = 0;
#pragma unroll 16
    for (int first = 0; first < Layer1::channels; first += kRun) {
      const Floats<kRun> hidden = load_shared_floats<kRun>(shared + kHidden + 4 * first);
      const Floats<kRun> weights = unpack<P::format, kRun>(load_shared<kElementBytes * kRun>(
          shared + kSecondWeights + kElementBytes * (filter * Layer1::channels + first)));
#pragma unroll
      for (int c = 0; c < kRun; ++c) sum += weights.at[c] * hidden.at[c];
    }
    store_global<kOutBytes>(
        tensors.output + kOutBytes * ((long long)blockIdx.x * P::output_pitch + first_filter + filter),
        {{finish_one<Layer1>(sum, second_terms[i])}});
  }
}
