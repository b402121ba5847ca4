#pragma once

#include "common/epilogue.cuh"
#include "common/geometry.cuh"
#include "common/prologue.cuh"
#include "ptx/memory.cuh"

// Adds partial_sums [split_k][pixels][filters] in a fixed order, so that the same inputs give the same bits, and
// applies the epilogue. A thread makes `vector` neighbouring outputs.
__device__ __forceinline__ void run(const Tensors& tensors, Address) {
  prefetch_inputs(tensors);
  struct alignas(4 * P::vector) Sums {
    float at[P::vector];
  };
  constexpr u64 kOutputs = u64(kPixels) * P::filters;
  const u64 first = (u64(blockIdx.x) * blockDim.x + threadIdx.x) * P::vector;
  wait_for_inputs();
  if (first >= kOutputs) return;

  Sums total = {};
  float bias[P::vector];
#pragma unroll
  for (int i = 0; i < P::vector; ++i) bias[i] = load_bias(tensors, Index(first) % P::filters + i);
#pragma unroll 8
  for (int share = 0; share < P::split_k; ++share) {
    const Sums part = *reinterpret_cast<const Sums*>(tensors.partial_sums + share * kOutputs + first);
#pragma unroll
    for (int i = 0; i < P::vector; ++i) total.at[i] += part.at[i];
  }
  Halves<P::vector> outputs;
#pragma unroll
  for (int low = 0; low < P::vector; low += 2) {
    const int high = smaller(low + 1, P::vector - 1);
    outputs.words[low / 2] = finish_pair(total.at[low], total.at[high], bias[low], bias[high]);
  }
  store_global<P::vector>(tensors.output + first, outputs);
}
