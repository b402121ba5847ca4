#pragma once

#include "hopper/consumer.cuh"
#include "ptx/cluster.cuh"

// Split-K: the blocks of a cluster hold partial sums of one tile. Each owns some of its 64 x 8 blocks, receives
// everyone's sums for those in its shared memory, and adds them in rank order, so the same inputs give the same bits.
class Output {
 public:
  // The cluster must sync between this and `write`.
  __device__ __forceinline__ Output(const Tensors& tensors, const Consumer& consumer)
      : tensors_(tensors), consumer_(consumer) {
    static_assert(P::output_offset + P::consumers * P::split_k * kShare * kBlockBytes <= P::bias_offset);
    if (consumer.thread == 0) init_barrier(barrier(), 1);
  }

  __device__ __forceinline__ void begin(const Destination&) const {}

  __device__ __forceinline__ void write(const Sums& sums, const TermTable& table, const Destination& to) {
    if (consumer_.thread == 0) arrive_expecting(barrier(), owned_blocks() * P::split_k * kBlockBytes);
    if constexpr (P::output_over_rings) cluster_sync();
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int owner = block / kShare;
      const Sum* four = sums[block / kPerMatrix] + block % kPerMatrix * 4;
      send_words(in_block(inbox(cluster_rank(), 0), owner) + block % kShare * kBlockBytes,
                 {{bits_of(four[0]), bits_of(four[1]), bits_of(four[2]), bits_of(four[3])}},
                 in_block(barrier(), owner));
    }
    consumer_.sync();
    wait_for_delivery(barrier());

#pragma unroll 4
    for (int i = 0; i < kShare; ++i) {
      if (kBlocks % P::split_k != 0 && i >= owned_blocks()) break;
      Sum totals[4];
#pragma unroll
      for (int rank = 0; rank < P::split_k; ++rank) {
        const Packed<16> part = load_shared<16>(inbox(rank, i));
#pragma unroll
        for (int k = 0; k < 4; ++k)
          totals[k] = rank == 0 ? sum_from(part.words[k]) : totals[k] + sum_from(part.words[k]);
      }
      const u32 block = cluster_rank() * kShare + i, m = block / kPerMatrix, j = block % kPerMatrix;
      const BlockTerms terms = table.of_block(m, j);
      consumer_.for_each_run<kRun>(totals, m, j, [&](u32 slot, u32 column, Several<Sum, kRun> run, int first) {
        const Index pixel = to.rows.pixel(OutputRows::row_of(slot));
        const int filter = to.first_filter + column;
        if (pixel >= 0 && filter < P::group_filters) {
          store_outputs(tensors_, output_offset(to.group, pixel, filter), run, terms.of<kRun>(first));
        }
      });
    }
  }

  __device__ __forceinline__ void finish() const {}

 private:
  static constexpr int kPerMatrix = P::n / 8, kBlocks = P::m_tiles * kPerMatrix;
  static constexpr int kShare = ceil_div(kBlocks, P::split_k);
  static constexpr int kBlockBytes = 128 * 16;
  static constexpr int kRun = P::pixels_on_m && P::filters_pair_up ? 2 : 1;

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

  const Tensors& tensors_;
  Consumer consumer_;
};
