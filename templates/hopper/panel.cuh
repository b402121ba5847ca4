#pragma once

#include "common/row_store.cuh"
#include "common/swizzle.cuh"
#include "hopper/consumer.cuh"
#include "ptx/matrix.cuh"

// Outputs leave in panels of [consumer pixels][panel_filters], swizzled, in shared memory. The residual arrives in the
// same places.
using PanelTile = SharedTile<kConsumerPixels, P::panel_filters * kOutBytes>;
inline constexpr int kPanels = ceil_div(kConsumerFilters, P::panel_filters);
inline constexpr int kPanelBytes = ceil_div(kConsumerPixels * PanelTile::row_bytes, 1024) * 1024;

// With a buffer for every panel, the residual is requested before the multiplies.
inline constexpr bool kEarlyResidual = P::has_residual && P::panel_buffers == kPanels && !P::output_over_rings;

// Panels may lie over the rings when a block has one tile, once every consumer has finished reading them.
__device__ __forceinline__ void claim_panels() {
  if constexpr (P::output_over_rings && P::consumers > 1) rings_read_barrier().sync();
}

// One panel of a consumer's tile, in one of its buffers.
class Panel {
 public:
  __device__ __forceinline__ Panel(const Consumer& consumer, const Destination& to, int index, u32 buffer)
      : consumer_(consumer),
        to_(to),
        index_(index),
        start_(consumer.shared + P::output_offset + (consumer.index * P::panel_buffers + buffer) * kPanelBytes) {
    static_assert(P::output_offset + P::consumers * P::panel_buffers * kPanelBytes <= P::bias_offset);
  }

  __device__ __forceinline__ int first_filter() const { return to_.first_filter + index_ * P::panel_filters; }
  __device__ __forceinline__ Address at(u32 row, u32 filter) const {
    return start_ + PanelTile::offset(row, filter * kOutBytes);
  }

  __device__ __forceinline__ void request(const Out* residual) const {
    transfer().request(
        residual, [&](u32 row, u32 filter) { return at(row, filter); }, [&](u32 row) { return to_.rows.pixel(row); });
  }

  __device__ __forceinline__ void store(Out* output) const {
    transfer().store(
        output, [&](u32 row, u32 filter) { return at(row, filter); }, [&](u32 row) { return to_.rows.pixel(row); });
  }

  // Finishes the panel's sums and writes them.
  __device__ __forceinline__ void write(const Sums& sums, const TermTable& table) const {
    const Consumer consumer{consumer_.index, opaque(consumer_.thread), consumer_.shared};
    if constexpr (kOutBytes == 1) {
      write_bytes(consumer, sums, table);
    } else {
      write_words(consumer, sums, table);
    }
  }

 private:
  static constexpr int kBlocks = P::pixels_on_m ? P::panel_filters / 8 : P::n / 8;

  // Two 8-column blocks at a time.
  __device__ __forceinline__ void write_words(const Consumer& consumer, const Sums& sums,
                                              const TermTable& table) const {
    const int first_block = P::pixels_on_m ? index_ * kBlocks : 0, blocks = smaller(kBlocks, P::n / 8 - first_block);
    // All loads come first, because none may move ahead of a store.
    BlockTerms terms[P::pixels_on_m ? kBlocks + 1 : 2];
#pragma unroll
    for (int j = 0; j < (P::pixels_on_m ? blocks : 1); ++j) terms[j] = table.of_block(index_, first_block + j);
    if constexpr (!P::pixels_on_m) terms[1] = terms[0];
#pragma unroll
    for (int j = 0; j < blocks; j += 2) {
#pragma unroll
      for (int m = 0; m < (P::pixels_on_m ? P::m_tiles : 1); ++m) {
        const Sum* first = sums[P::pixels_on_m ? m : index_] + 4 * (first_block + j);
        const BlockTerms* own = terms + (P::pixels_on_m ? j : 0);
        j + 1 < blocks ? write_blocks<2>(consumer, first, own, m, j) : write_blocks<1>(consumer, first, own, m, j);
      }
    }
  }

  __device__ __forceinline__ RowTransfer<OutputRows::kCount, P::panel_columns, 128> transfer() const {
    return {to_.group, first_filter(), opaque(consumer_.thread)};
  }

  // ldmatrix and stmatrix move no bytes, so each thread loads and stores its own, for several blocks at a time.
  __device__ __forceinline__ void write_bytes(const Consumer& consumer, const Sums& sums,
                                              const TermTable& table) const {
    constexpr int kRun = P::pixels_on_m ? 2 : 1, kBatch = 4, kMatrices = P::pixels_on_m ? P::m_tiles : 1;
    const int first_block = P::pixels_on_m ? index_ * kBlocks : 0, blocks = smaller(kBlocks, P::n / 8 - first_block);
    BlockTerms terms[kBatch];
    if constexpr (!P::pixels_on_m) terms[0] = table.of_block(index_, 0);
#pragma unroll
    for (int step = 0; step < ceil_div(blocks, kBatch) * kMatrices; ++step) {
      const int m = step % kMatrices, j = step / kMatrices * kBatch, count = smaller(kBatch, blocks - j);
      const Sum* first = sums[P::pixels_on_m ? m : index_] + 4 * (first_block + j);
      Outs<kRun> residuals[kBatch][4] = {};
#pragma unroll
      for (int i = 0; i < count; ++i) {
        if (P::pixels_on_m && m == 0) terms[i] = table.of_block(index_, first_block + j + i);
        consumer.for_each_run<kRun>(first + 4 * i, m, j + i, [&](u32 slot, u32 filter, Several<Sum, kRun>, int which) {
          if constexpr (P::has_residual)
            residuals[i][which] = load_shared<kRun * kOutBytes>(at(OutputRows::row_of(slot), filter));
        });
      }
#pragma unroll
      for (int i = 0; i < count; ++i) {
        consumer.for_each_run<kRun>(
            first + 4 * i, m, j + i, [&](u32 slot, u32 filter, Several<Sum, kRun> run, int which) {
              store_shared(at(OutputRows::row_of(slot), filter),
                           finish(run, terms[P::pixels_on_m ? i : 0].of<kRun>(which), residuals[i][which]));
            });
      }
    }
  }

  template <int kCount>
  __device__ __forceinline__ void write_blocks(const Consumer& consumer, const Sum* sums, const BlockTerms* terms,
                                               int m, int j) const {
    if constexpr (kOutBytes == 2) {
      // With filters on M, ldmatrix and stmatrix transpose.
      const u32 lane = consumer.thread % 32;
      const u32 m_offset = 64 * m + consumer.thread / 32 * 16 + lane / 8 % 2 * 8;
      const u32 n_offset = 8 * j + (kCount == 2 ? lane / 16 * 8 : 0);
      const Address row = at(OutputRows::row_of((P::pixels_on_m ? m_offset : n_offset) + lane % 8),
                             P::pixels_on_m ? n_offset : m_offset);
      u32 pairs[4] = {};
      if constexpr (P::has_residual) load_matrices<2 * kCount, !P::pixels_on_m>(pairs, row);
#pragma unroll
      for (int i = 0; i < 2 * kCount; ++i) {
        pairs[i] = finish<2>({sums[2 * i], sums[2 * i + 1]}, terms[i / 2].of<2>(i % 2 * 2), {pairs[i]}).words[0];
      }
      store_matrices<2 * kCount, !P::pixels_on_m>(row, pairs);
    } else {
      constexpr int kRun = P::pixels_on_m ? 2 : 1;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        consumer.for_each_run<kRun>(
            sums + 4 * i, m, j + i, [&](u32 slot, u32 filter, Several<Sum, kRun> run, int first) {
              const Address place = at(OutputRows::row_of(slot), filter);
              const Outs<kRun> residual = P::has_residual ? load_shared<kRun * kOutBytes>(place) : Outs<kRun>{};
              store_shared(place, finish(run, terms[i].of<kRun>(first), residual));
            });
      }
    }
  }

  const Consumer& consumer_;
  const Destination& to_;
  int index_;
  Address start_;
};

// Requests a whole tile's residual, once all threads know that the buffers are free.
__device__ __forceinline__ void request_panels(const Consumer& consumer, const Destination& to, const Out* residual) {
  consumer.sync();
#pragma unroll
  for (int index = 0; index < kPanels; ++index) Panel(consumer, to, index, index).request(residual);
}

// Leaves the finished outputs in a panel. Some thread must know that its buffer is free.
__device__ __forceinline__ void fill_panel(const Panel& panel, const Consumer& consumer, const Sums& sums,
                                           const TermTable& terms, const Out* residual) {
  if constexpr (P::has_residual && !kEarlyResidual) {
    consumer.sync();
    panel.request(residual);
  }
  if constexpr (P::has_residual) finish_copies();
  consumer.sync();
  panel.write(sums, terms);
}
