#pragma once

#include "common/swizzle.cuh"
#include "hopper/consumer.cuh"
#include "ptx/matrix.cuh"

// Outputs leave in panels of [consumer pixels][panel_filters], swizzled, in shared memory.
inline constexpr int kPanels = ceil_div(kConsumerFilters, P::panel_filters);
inline constexpr int kPanelBytes = ceil_div(kConsumerPixels * 2 * P::panel_filters, 1024) * 1024;

__device__ __forceinline__ Address panel_buffer(const Consumer& consumer, u32 buffer) {
  static_assert(P::output_offset + P::consumers * P::panel_buffers * kPanelBytes <= P::bias_offset);
  return consumer.shared + P::output_offset + (consumer.index * P::panel_buffers + buffer) * kPanelBytes;
}

// Panels may lie over the rings when a block has one tile, once every consumer has finished reading them.
__device__ __forceinline__ void claim_panels() {
  if constexpr (P::output_over_rings && P::consumers > 1) named_sync(5, 256);
}

// Finishes a panel's sums and writes them, two 8-column blocks at a time. With filters on M, stmatrix transposes.
__device__ __forceinline__ void write_panel(Address buffer, int panel, const Sums& sums, const BiasTable& biases,
                                            const Consumer& consumer) {
  constexpr int kBlocks = P::pixels_on_m ? P::panel_filters / 8 : P::n / 8;
  const u32 lane = opaque(consumer.thread) % 32;
  const u32 m_offset = consumer.thread / 32 * 16 + lane / 8 % 2 * 8, second_block = lane / 16 * 8;
  // All loads come first, because none may move ahead of a store.
  Floats<2> bias[P::pixels_on_m ? kBlocks : 1];
#pragma unroll
  for (int block = 0; block < (P::pixels_on_m ? smaller(kBlocks, P::n / 8 - panel * kBlocks) : 1); ++block) {
    bias[block] = biases.of_block(panel, panel * kBlocks + block);
  }
#pragma unroll
  for (int block = 0; block < kBlocks; block += 2) {
    const int j = (P::pixels_on_m ? panel * kBlocks : 0) + block;
    if (j >= P::n / 8) break;
    const bool both = block + 1 < kBlocks && j + 1 < P::n / 8;
#pragma unroll
    for (int i = 0; i < (P::pixels_on_m ? P::m_tiles : 1); ++i) {
      const float* first = sums[P::pixels_on_m ? i : panel] + 4 * j;
      u32 pairs[4];
      finish_block(first, bias[P::pixels_on_m ? block : 0], pairs);
      if (both) finish_block(first + 4, bias[P::pixels_on_m ? block + 1 : 0], pairs + 2);
      const u32 n_offset = 8 * block + (both ? second_block : 0);
      const u32 slot = (P::pixels_on_m ? 64 * i + m_offset : n_offset) + lane % 8;
      const Address to =
          buffer + swizzled<2 * P::panel_filters>(OutputRows::row_of(slot), P::pixels_on_m ? n_offset : m_offset);
      both ? store_matrices<4, !P::pixels_on_m>(to, pairs) : store_matrices<2, !P::pixels_on_m>(to, pairs);
    }
  }
}
