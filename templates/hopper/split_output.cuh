#pragma once

#include "hopper/consumer.cuh"
#include "ptx/cluster.cuh"

// Split-K: the blocks of a cluster hold partial sums of one tile. Each owns some of its 64 x 8 blocks, receives
// everyone's sums for those in its shared memory, and adds them in rank order, so the same inputs give the same bits.
class Output {
 public:
  // The cluster must sync between this and `write`.
  __device__ __forceinline__ Output(const Tensors& tensors, const Consumer& consumer)
      : output_(tensors.output), consumer_(consumer) {
    static_assert(P::output_offset + P::consumers * P::split_k * kShare * kBlockBytes <= P::bias_offset);
    if (consumer.thread == 0) init_barrier(barrier(), 1);
  }

  __device__ __forceinline__ void write(const Sums& sums, const BiasTable& biases, const OutputRows& rows,
                                        int first_filter) {
    if (consumer_.thread == 0) arrive_expecting(barrier(), owned_blocks() * P::split_k * kBlockBytes);
    if constexpr (P::output_over_rings) cluster_sync();
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int owner = block / kShare;
      send_floats(in_block(inbox(cluster_rank(), 0), owner) + block % kShare * kBlockBytes,
                  sums[block / kPerMatrix] + block % kPerMatrix * 4, in_block(barrier(), owner));
    }
    consumer_.sync();
    wait_for_delivery(barrier());

#pragma unroll 4
    for (int i = 0; i < kShare; ++i) {
      if (kBlocks % P::split_k != 0 && i >= owned_blocks()) break;
      Floats<4> total = load_shared_floats<4>(inbox(0, i));
#pragma unroll
      for (int rank = 1; rank < P::split_k; ++rank) {
        const Floats<4> part = load_shared_floats<4>(inbox(rank, i));
#pragma unroll
        for (int k = 0; k < 4; ++k) total.at[k] += part.at[k];
      }
      const u32 block = cluster_rank() * kShare + i, m = block / kPerMatrix, j = block % kPerMatrix;
      u32 pairs[2];
      finish_block(total.at, biases.of_block(m, j), pairs);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        store_pair(pairs[half], 64 * m + consumer_.sum_row() + 8 * half, 8 * j + consumer_.sum_column(), rows,
                   first_filter);
      }
    }
  }

  __device__ __forceinline__ void finish() const {}

 private:
  static constexpr int kPerMatrix = P::n / 8, kBlocks = P::m_tiles * kPerMatrix;
  static constexpr int kShare = ceil_div(kBlocks, P::split_k);
  static constexpr int kBlockBytes = 128 * 16;

  __device__ __forceinline__ static int owned_blocks() {
    return max(0, min(kShare, kBlocks - cluster_rank() * kShare));
  }
  __device__ __forceinline__ Address barrier() const {
    return consumer_.shared + P::inbox_barrier_offset + 8 * consumer_.index;
  }

  __device__ __forceinline__ Address inbox(int sender, int block) const {
    return consumer_.shared + P::output_offset +
           ((consumer_.index * P::split_k + sender) * kShare + block) * kBlockBytes + 16 * consumer_.thread;
  }

  // Stores the outputs at (row, column) and (row, column + 1) of the product.
  __device__ __forceinline__ void store_pair(u32 pair, u32 row, u32 column, const OutputRows& rows,
                                             int first_filter) const {
    constexpr int kWidth = P::pixels_on_m && P::filters % 2 == 0 ? 2 : 1;
#pragma unroll
    for (int i = 0; i < 2; i += kWidth) {
      const Index pixel = rows.pixel(OutputRows::row_of(P::pixels_on_m ? row : column + i));
      const int filter = first_filter + (P::pixels_on_m ? column + i : row);
      if (pixel >= 0 && filter < P::filters)
        store_global<kWidth>(output_ + (pixel * P::filters + filter), {{pair >> 16 * i}});
    }
  }

  Half* output_;
  Consumer consumer_;
};
