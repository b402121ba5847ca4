#pragma once

#include "common/epilogue.cuh"
#include "hopper/barriers.cuh"
#include "hopper/tiling.cuh"

// One thread of a consumer warpgroup. Of each 64 x 8 block of the product it holds four sums: two side by side at
// (sum_row, sum_column), and the two that lie eight rows below.
struct Consumer {
  int index;
  u32 thread;
  Address shared;

  __device__ __forceinline__ void sync() const { consumer_barrier(index).sync(); }
  __device__ __forceinline__ u32 sum_row() const { return thread / 32 * 16 + thread % 32 / 4; }
  __device__ __forceinline__ u32 sum_column() const { return thread % 4 * 2; }

  // Calls `visit(slot, filter, sums, first)` for each run of neighbouring filters among this thread's four sums of
  // block j of the m-th matrix. With `kRun` 2, the pixels must be on M. `first` is the run's place among the four.
  template <int kRun, class Visit>
  __device__ __forceinline__ void for_each_run(const Sum* block, u32 m, u32 j, Visit visit) const {
#pragma unroll
    for (int i = 0; i < 4; i += kRun) {
      const u32 row = 64 * m + sum_row() + i / 2 * 8, column = 8 * j + sum_column() + i % 2;
      Several<Sum, kRun> sums;
#pragma unroll
      for (int k = 0; k < kRun; ++k) sums.at[k] = block[i + k];
      visit(P::pixels_on_m ? row : column, P::pixels_on_m ? column : row, sums, i);
    }
  }
};

// Where a consumer's part of a tile goes.
struct Destination {
  OutputRows rows;
  int group, first_filter;
  u32 share;
  u32 part;  // its number among all consumers' runs or rectangles of pixels
};

// The terms of a thread's sums in one block: those of its two columns or of its two rows.
struct BlockTerms {
  Floats<2> scales, biases;

  // For `kRun` of the four sums, from the `first` on.
  template <int kRun>
  __device__ __forceinline__ Several<Terms, kRun> of(int first) const {
    Several<Terms, kRun> terms;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const int which = P::pixels_on_m ? (first + i) % 2 : (first + i) / 2;
      terms.at[i] = {scales.at[which], biases.at[which]};
    }
    return terms;
  }
};

// A tile's biases and scales. They are requested before the multiplies and pass through shared memory after them,
// which hides their latency at the cost of a few registers.
class TermTable {
 public:
  __device__ __forceinline__ TermTable(const Tensors& tensors, const Consumer& consumer, const Destination& to)
      : consumer_(consumer), biases_(consumer.shared + P::bias_offset + 4 * kConsumerFilters * consumer.index) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      requested_[i] = load_terms(tensors, to.group, to.first_filter + consumer.thread + 128 * i);
    }
  }

  // The consumer must sync before it reads the table, and again before the next tile's is published.
  __device__ __forceinline__ void publish() const {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const u32 filter = consumer_.thread + 128 * i;
      const Terms terms = requested_[i].widened();
      if (P::has_bias && filter < kConsumerFilters) store_shared_float(biases_ + 4 * filter, terms.bias);
      if (P::has_scale && filter < kConsumerFilters) store_shared_float(biases_ + kToScales + 4 * filter, terms.scale);
    }
  }

  // For block j of the m-th matrix.
  __device__ __forceinline__ BlockTerms of_block(int m, int j) const {
    return {P::has_scale ? read(biases_ + kToScales, m, j) : Floats<2>{},
            P::has_bias ? read(biases_, m, j) : Floats<2>{}};
  }

 private:
  static constexpr int kPerThread = ceil_div(kConsumerFilters, 128);
  static constexpr int kToScales = 4 * kConsumerFilters * P::consumers;

  __device__ __forceinline__ Floats<2> read(Address table, int m, int j) const {
    if constexpr (P::pixels_on_m) return load_shared_floats<2>(table + 4 * (8 * j + consumer_.sum_column()));
    const Address upper = table + 4 * (64 * m + consumer_.sum_row());
    return {{load_shared_floats<1>(upper).at[0], load_shared_floats<1>(upper + 4 * 8).at[0]}};
  }

  Consumer consumer_;
  Address biases_;
  StoredTerms requested_[kPerThread];
};
