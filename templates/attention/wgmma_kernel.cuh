#pragma once

#include "attention/key_split.cuh"
#include "attention/output.cuh"
#include "common/prologue.cuh"
#include "hopper/ring.cuh"
#include "ptx/tma_box.cuh"
#include "ptx/wgmma.cuh"

// Shared memory holds the two rings and then the barriers: 16 bytes for the inbox, and for each stage of the rings.
// A stage of the first ring is all the panels of a tile's queries. A stage of the second is one panel of K or V.
inline constexpr int kQueryStageBytes = kHeadPanels * kQueryPanelBytes;

using QueryRing = Ring<P::query_stages, kQueryStageBytes, 0, P::barrier_offset + 16, false, P::persistent>;

using PanelRing = Ring<P::stages, kKeyPanelBytes, P::query_stages * kQueryStageBytes,
                       P::barrier_offset + 16 * (1 + P::query_stages), false, true>;

// Clusters lie along x. A persistent block takes every gridDim.x-th tile from its first, and any other block only that.
__device__ __forceinline__ u32 first_tile() { return blockIdx.x / P::key_split; }

__device__ __forceinline__ u32 key_slice() { return blockIdx.x % P::key_split; }

// The maps' axes are columns, rows, heads and the batch. An axis with a stride of 0 has one element.
__device__ __forceinline__ void load_panel(Address to, const TensorMap* map, Address barrier, const OutputTile& tile,
                                           bool is_shared_by_batch, bool is_shared_by_heads, int row, int column) {
  load_box<false>(to, map, barrier,
                  {column, row, is_shared_by_heads ? 0 : tile.head, is_shared_by_batch ? 0 : tile.batch});
}

// One thread asks TMA for the panels, in the order in which the consumers multiply them.
__device__ __forceinline__ void produce(const Tensors& tensors, Address shared) {
  QueryRing queries(shared);
  PanelRing panels(shared);
  prefetch_map(tensors.query_map);
  prefetch_map(tensors.key_map);
  prefetch_map(tensors.value_map);
  wait_for_inputs();
#pragma unroll 1
  for (u32 index = first_tile(); index < u32(P::output_tiles); index += gridDim.x) {
    const OutputTile tile = output_tile(index, key_slice());
    queries.wait_until_empty();
    arrive_expecting(queries.full(), kQueryStageBytes);
#pragma unroll
    for (int panel = 0; panel < kHeadPanels; ++panel) {
      load_panel(queries.data() + panel * kQueryPanelBytes, tensors.query_map, queries.full(), tile,
                 P::query_batch_stride == 0, P::query_head_stride == 0, tile.first_query, panel * kPanelColumns);
    }
    queries.advance();
#pragma unroll 1
    for (int key = tile.first_key; key < tile.end_key; key += P::key_tile) {
#pragma unroll
      for (int panel = 0; panel < kHeadPanels + kValuePanels; ++panel, panels.advance()) {
        panels.wait_until_empty();
        arrive_expecting(panels.full(), kKeyPanelBytes);
        if (panel < kHeadPanels) {
          load_panel(panels.data(), tensors.key_map, panels.full(), tile, P::key_batch_stride == 0,
                     P::key_head_stride == 0, key, panel * kPanelColumns);
        } else {
          const int column = tile.first_column + (panel - kHeadPanels) * kPanelColumns;
          load_panel(panels.data(), tensors.value_map, panels.full(), tile, P::value_batch_stride == 0,
                     P::value_head_stride == 0, key, column);
        }
      }
    }
    if constexpr (!P::persistent) break;
  }
}

// Groups of eight rows lie 1024 bytes apart. No multiply is wider than a panel, so the other stride is not used.
__device__ __forceinline__ u64 describe_panel(Address panel) {
  return describe_matrix(panel, 16, 8 * kPanelRowBytes, kPanelRowBytes);
}

// Calls `multiply(index, descriptor)` for the ring's next `kCount` panels, and waits for the products. A panel is
// released once the next one's multiplies are under way, so that the tensor cores always have work.
template <int kCount, class Multiply>
__device__ __forceinline__ void multiply_panels(PanelRing& panels, Multiply multiply) {
  u32 previous = 0;
#pragma unroll
  for (int panel = 0; panel < kCount; ++panel, panels.advance()) {
    panels.wait_until_full();
    begin_products();
    multiply(panel, describe_panel(panels.data()));
    commit_products();
    if (panel > 0) {
      wait_for_products<1>();
      panels.release(previous, threadIdx.x % 32);
    }
    previous = panels.stage();
  }
  wait_for_products<0>();
  panels.release(previous, threadIdx.x % 32);
}

// scores = Q K^T
__device__ __forceinline__ void compute_scores(Scores& scores, Address queries, PanelRing& panels) {
  // The first product ignores the scores, but an older ptxas serialises wgmma unless they have been written.
  if constexpr (P::clear_sums) {
#pragma unroll
    for (float& score : scores) score = 0;
  }
  multiply_panels<kHeadPanels>(panels, [&](int panel, u64 keys) {
    const u64 rows = describe_panel(opaque(queries) + panel * kQueryPanelBytes);
#pragma unroll
    for (int column = 0; column < kPanelColumns; column += kStepDepth) {
      if (panel * kPanelColumns + column >= P::head_size) break;
      const u32 bytes = column * kElementBytes;
      wgmma(scores, moved(rows, bytes), moved(keys, bytes), panel + column > 0);
    }
  });
  pin(scores);
}

__device__ __forceinline__ void pin_outputs(OnlineSoftmax& softmax) {
#pragma unroll
  for (int panel = 0; panel < kValuePanels; ++panel) pin(softmax.outputs[panel]);
}

// outputs += probabilities x V
__device__ __forceinline__ void add_values(OnlineSoftmax& softmax, Probabilities& probabilities, PanelRing& panels) {
  // All that wgmma reads from registers must be computed ahead of its fence.
#pragma unroll
  for (int i = 0; i < 4 * kKeySteps; ++i) probabilities[i / 4][i % 4] = opaque(probabilities[i / 4][i % 4]);
  pin_outputs(softmax);
  multiply_panels<kValuePanels>(panels, [&](int panel, u64 values) {
#pragma unroll
    for (int step = 0; step < kKeySteps; ++step) {
      wgmma_64_columns(softmax.outputs[panel], probabilities[step], moved(values, step * kStepDepth * kPanelRowBytes));
    }
  });
  pin_outputs(softmax);
}

// A consumer warpgroup makes 64 rows of each tile. While it is in its softmax, the tensor cores serve the others.
__device__ __forceinline__ void consume(const Tensors& tensors, Address shared, u32 warp) {
  QueryRing queries(shared);
  PanelRing panels(shared);
  wait_for_inputs();
#pragma unroll 1
  for (u32 index = first_tile(); index < u32(P::output_tiles); index += gridDim.x) {
    const OutputTile tile = output_tile(index, key_slice());
    const int first_query = tile.first_query + 16 * warp;
    OnlineSoftmax softmax;
    queries.wait_until_full();
    // NVVM unrolls this loop in spite of the pragma if it knows the count, and ptxas then spills.
    const int end_key = P::keys > P::key_tile ? opaque(tile.end_key) : tile.end_key;
#pragma unroll 1
    for (int first_key = tile.first_key; first_key < end_key; first_key += P::key_tile) {
      Scores scores;
      compute_scores(scores, queries.data() + warp / 4 * 64 * kPanelRowBytes, panels);
      if (first_key + P::key_tile == end_key) queries.release(queries.stage(), threadIdx.x % 32);
      apply_mask(scores, tensors, tile, first_query, first_key);
      Probabilities probabilities;
      softmax.add_keys(scores, probabilities);
      add_values(softmax, probabilities, panels);
    }
    queries.advance();

    if constexpr (P::key_split > 1) {
      cluster_sync();
      if (key_slice() > 0) return Inbox(shared).send(softmax, key_slice());
      Inbox(shared).add_to(softmax);
    }
    store_rows(tensors.output, tile, first_query, softmax);
    if constexpr (!P::persistent) break;
  }
}

// Attention with wgmma: `consumers` warpgroups, and then the producer's warp. With `moves_registers` the producer is a
// whole warpgroup, which gives them most of its registers.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  // The shuffle tells the compiler that the value is the same across the warp.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  constexpr int kConsumerWarps = 4 * P::consumers;
  if (warp == kConsumerWarps && elect_one()) {
    QueryRing(shared).init(1, kConsumerWarps);
    PanelRing(shared).init(1, kConsumerWarps);
    if (P::key_split > 1 && key_slice() == 0) Inbox(shared).init();
    publish_barriers();
  }
  __syncthreads();

  if (warp >= kConsumerWarps) {
    if constexpr (P::moves_registers) release_registers<P::producer_registers>();
    if (warp == kConsumerWarps && elect_one()) produce(tensors, shared);
    __syncwarp();
    if constexpr (P::key_split > 1) cluster_sync();
  } else {
    if constexpr (P::moves_registers) claim_registers<P::consumer_registers>();
    consume(tensors, shared, warp);
  }
}
