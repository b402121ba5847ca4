#pragma once

#include "common/epilogue.cuh"
#include "hopper/tiling.cuh"
#include "ptx/barrier.cuh"
#include "ptx/memory.cuh"

// One thread of a consumer warpgroup. Of each 64 x 8 block of the product it holds four sums: two side by side at
// (sum_row, sum_column), and the two that lie eight rows below.
struct Consumer {
  int index;
  u32 thread;
  Address shared;

  __device__ __forceinline__ void sync() const { named_sync(1 + index, 128); }
  __device__ __forceinline__ u32 sum_row() const { return thread / 32 * 16 + thread % 32 / 4; }
  __device__ __forceinline__ u32 sum_column() const { return thread % 4 * 2; }
};

// A tile's biases. They are requested before the multiplies and pass through shared memory after them, which hides
// their latency at the cost of one or two registers.
class BiasTable {
 public:
  __device__ __forceinline__ BiasTable(const Tensors& tensors, const Consumer& consumer, int first_filter)
      : consumer_(consumer), table_(consumer.shared + P::bias_offset + 4 * kConsumerFilters * consumer.index) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const int filter = first_filter + consumer.thread + 128 * i;
      requested_[i] = P::has_bias && filter < P::filters ? tensors.bias[filter] : 0;
    }
  }

  // The consumer must sync before it reads the table, and again before the next tile's is published.
  __device__ __forceinline__ void publish() const {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const u32 filter = consumer_.thread + 128 * i;
      if (P::has_bias && filter < kConsumerFilters) store_shared_float(table_ + 4 * filter, to_float(requested_[i]));
    }
  }

  // The biases of this thread's sums in block j of the m-th matrix: those of its two columns or of its two rows.
  __device__ __forceinline__ Floats<2> of_block(int m, int j) const {
    if constexpr (!P::has_bias) {
      return {};
    } else if constexpr (P::pixels_on_m) {
      return load_shared_floats<2>(table_ + 4 * (8 * j + consumer_.sum_column()));
    } else {
      const Address upper = table_ + 4 * (64 * m + consumer_.sum_row());
      return {{load_shared_floats<1>(upper).at[0], load_shared_floats<1>(upper + 4 * 8).at[0]}};
    }
  }

 private:
  static constexpr int kPerThread = ceil_div(kConsumerFilters, 128);

  Consumer consumer_;
  Address table_;
  Half requested_[kPerThread];
};

// Turns a thread's four sums of a block into its upper and its lower pair of outputs.
__device__ __forceinline__ void finish_block(const float* sums, Floats<2> bias, u32* pairs) {
  pairs[0] = finish_pair(sums[0], sums[1], bias.at[0], bias.at[P::pixels_on_m ? 1 : 0]);
  pairs[1] = finish_pair(sums[2], sums[3], bias.at[P::pixels_on_m ? 0 : 1], bias.at[1]);
}
