#pragma once

#include "common/epilogue.cuh"
#include "common/prologue.cuh"

struct alignas(4 * P::vector) SumVector : Several<Sum, P::vector> {
  __device__ __forceinline__ void add(const SumVector& other) {
#pragma unroll
    for (int i = 0; i < P::vector; ++i) at[i] += other.at[i];
  }
};

// Adds partial_sums [shares][outputs] in a fixed order, so that the same inputs give the same bits, and applies the
// epilogue. threadIdx.x picks `vector` neighbouring outputs, and threadIdx.y every `adders`-th share of them.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  prefetch_inputs(tensors);
  const u64 first = (u64(blockIdx.x) * blockDim.x + threadIdx.x) * P::vector;
  const bool exists = first < (P::dynamic_batch ? u64(tensors.batch) * (P::outputs / P::batch) : P::outputs);
  const u32 adder = P::adders == 1 ? 0 : threadIdx.y;
  wait_for_inputs();

  const Index column = Index(first) % P::terms;
  StoredTerms stored[P::vector];
#pragma unroll
  for (int i = 0; i < P::vector; ++i)
    stored[i] = load_terms(tensors, column / P::group_filters, column % P::group_filters + i);
  SumVector total = {};
#pragma unroll 16
  for (int round = 0; round < ceil_div(P::shares, P::adders); ++round) {
    const u64 share = round * P::adders + adder;
    if (exists && share < P::shares) {
      total.add(*reinterpret_cast<const SumVector*>(tensors.partial_sums + share * P::outputs + first));
    }
  }
  if constexpr (P::adders > 1) {
    SumVector* column_totals = static_cast<SumVector*>(__cvta_shared_to_generic(shared)) + threadIdx.x;
    column_totals[adder * blockDim.x] = total;
    __syncthreads();
    if (adder > 0) return;
#pragma unroll
    for (int other = 1; other < P::adders; ++other) total.add(column_totals[other * blockDim.x]);
  }
  Several<Terms, P::vector> terms;
#pragma unroll
  for (int i = 0; i < P::vector; ++i) terms.at[i] = stored[i].widened();
  if (exists) store_outputs<P::vector>(tensors, repitched<P::output_run, P::output_pitch>(Index(first)), total, terms);
}
