#pragma once

#include "attention/output.cuh"
#include "common/prologue.cuh"
#include "common/swizzle.cuh"
#include "ptx/async_copy.cuh"
#include "ptx/matrix.cuh"

inline constexpr int kBlockThreads = 32 * P::warps;

// Starts to copy a panel of `kRows` rows, from one head of a tensor of `end_row` rows and `kEndColumn` columns.
// With `kWhole`, those rows are whole panels.
template <int kRows, bool kWhole, int kEndColumn>
__device__ __forceinline__ void copy_panel(Address panel, const Element* tensor, RowLayout rows, int end_row,
                                           const OutputTile& tile, int first_row, int first_column) {
  constexpr int kRowsAtOnce = kBlockThreads / 8;
  const u32 thread = opaque(threadIdx.x);
  const int row = thread / 8, column = thread % 8 * 8;
  const Element* from = tensor + rows.offset(tile, first_row + row) + first_column + column;
  const Address to = panel + swizzled<kPanelRowBytes>(row, column * kElementBytes);
#pragma unroll
  for (int down = 0; down < kRows; down += kRowsAtOnce) {
    if (kRows % kRowsAtOnce != 0 && row + down >= kRows) break;
    const bool exists = (kWhole || first_row + row + down < end_row) && first_column + column < kEndColumn;
    copy_or_zero<16>(to + down * kPanelRowBytes, from + down * rows.row_stride, exists);
  }
}

// For each tile of keys, the panels of K and then those of V pass through a ring of stages. The copies run
// `stages - 1` panels ahead of the multiplies.
class PanelStream {
 public:
  __device__ __forceinline__ PanelStream(const Tensors& tensors, const OutputTile& tile, Address ring)
      : tensors_(tensors), tile_(tile), ring_(ring) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) start_copy(i * kKeyPanelBytes, 0, i);
  }

  // Gives panel number `index` of the keys from `first_key`. The panel before it may no longer be read.
  __device__ __forceinline__ Address next(int first_key, int index) {
    wait_for_copies<kAhead - 1>();
    __syncthreads();
    start_copy(current_, first_key, index + kAhead);
    current_ = current_ == kAhead * kKeyPanelBytes ? 0 : current_ + kKeyPanelBytes;
    return ring_ + current_;
  }

 private:
  static constexpr int kAhead = P::stages - 1, kPerTile = kHeadPanels + kValuePanels;

  // `index` may reach into later tiles of keys.
  __device__ __forceinline__ void start_copy(u32 stage, int first_key, int index) const {
    const int key = first_key + index / kPerTile * P::key_tile, panel = index % kPerTile;
    if (key < tile_.end_key && panel < kHeadPanels) {
      const RowLayout rows = {P::key_batch_stride, P::key_head_stride, P::key_row_stride};
      copy_panel<P::key_tile, P::whole_key_tiles, P::head_size>(ring_ + stage, tensors_.key, rows, P::keys, tile_, key,
                                                                panel * kPanelColumns);
    } else if (key < tile_.end_key) {
      const int column = tile_.first_column + (panel - kHeadPanels) * kPanelColumns;
      const RowLayout rows = {P::value_batch_stride, P::value_head_stride, P::value_row_stride};
      copy_panel<P::key_tile, P::whole_key_tiles, P::value_size>(ring_ + stage, tensors_.value, rows, P::keys, tile_,
                                                                 key, column);
    }
    commit_copies();
  }

  const Tensors& tensors_;
  const OutputTile& tile_;
  Address ring_;
  u32 current_ = kAhead * kKeyPanelBytes;  // the offset of the stage that was last given out
};

// Loads the 16 x 16 block of a panel that starts at row 16 * `down` and column 16 * `across`, as four 8 x 8 quarters.
template <bool kDownFirst, bool kTransposed>
__device__ __forceinline__ void load_block(u32 (&quarters)[4], Address panel, int down, int across) {
  const u32 lane = threadIdx.x % 32, first = lane / 8 % 2, second = lane / 16;
  const u32 row = lane % 8 + 8 * (kDownFirst ? first : second), byte = 32 * across + 16 * (kDownFirst ? second : first);
  load_matrices<4, kTransposed>(quarters, panel + swizzled<kPanelRowBytes>(row, byte) + 16 * down * kPanelRowBytes);
}

// Adds a[16 x 16] b[16 x 16] to 16 columns of `sums`, from column 16 * `across`.
template <int kCount>
__device__ __forceinline__ void multiply_block(float (&sums)[kCount], int across, const u32 (&a)[4],
                                               const u32 (&b)[4]) {
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int first = 8 * across + 4 * side;
    float four[4] = {sums[first], sums[first + 1], sums[first + 2], sums[first + 3]};
    mma_16x8(four, a, b[2 * side], b[2 * side + 1]);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[first + i] = four[i];
  }
}

// scores += Q K^T, over the first `columns` of one panel of each.
__device__ __forceinline__ void add_scores(Scores (&scores)[P::warp_row_tiles], Address queries, Address keys,
                                           int columns) {
#pragma unroll
  for (int step = 0; step < kPanelColumns / kStepDepth; ++step) {
    if (step * kStepDepth >= columns) break;
    u32 a[P::warp_row_tiles][4], b[4];
#pragma unroll
    for (int m = 0; m < P::warp_row_tiles; ++m) load_block<true, false>(a[m], queries, m, step);
#pragma unroll
    for (int block = 0; block < kKeySteps; ++block) {
      load_block<false, false>(b, keys, block, step);
#pragma unroll
      for (int m = 0; m < P::warp_row_tiles; ++m) multiply_block(scores[m], block, a[m], b);
    }
  }
}

// outputs += probabilities x V, for one panel of V.
__device__ __forceinline__ void add_values(OnlineSoftmax (&softmax)[P::warp_row_tiles], int panel,
                                           const Probabilities (&probabilities)[P::warp_row_tiles], Address values) {
#pragma unroll
  for (int step = 0; step < kKeySteps; ++step) {
#pragma unroll
    for (int block = 0; block < kPanelColumns / 16; ++block) {
      if (panel * kPanelColumns + 16 * block >= P::value_tile) break;
      u32 b[4];
      load_block<true, true>(b, values, step, block);
#pragma unroll
      for (int m = 0; m < P::warp_row_tiles; ++m) {
        multiply_block(softmax[m].outputs[panel], block, probabilities[m][step], b);
      }
    }
  }
}

// Attention with mma.sync. A block makes one tile of the output, and each warp `warp_row_tiles` x 16 rows of that.
// Shared memory holds the block's queries, and then the ring for K and V.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  const RowLayout rows = {P::query_batch_stride, P::query_head_stride, P::query_row_stride};
  static_assert(kHeadPanels * kQueryPanelBytes + P::stages * kKeyPanelBytes <= P::shared_bytes);
  const OutputTile tile = output_tile(blockIdx.x, 0);
  const int warp_row = threadIdx.x / 32 * 16 * P::warp_row_tiles, first_query = tile.first_query + warp_row;
  wait_for_inputs();

  // The queries arrive with the first panel of keys, and stay.
#pragma unroll
  for (int panel = 0; panel < kHeadPanels; ++panel) {
    copy_panel<P::query_tile, P::whole_query_tiles, P::head_size>(shared + panel * kQueryPanelBytes, tensors.query,
                                                                  rows, P::queries, tile, tile.first_query,
                                                                  panel * kPanelColumns);
  }
  PanelStream stream(tensors, tile, shared + kHeadPanels * kQueryPanelBytes);

  OnlineSoftmax softmax[P::warp_row_tiles];
#pragma unroll 1
  for (int first_key = 0; first_key < tile.end_key; first_key += P::key_tile) {
    Scores scores[P::warp_row_tiles] = {};
#pragma unroll
    for (int panel = 0; panel < kHeadPanels; ++panel) {
      add_scores(scores, shared + panel * kQueryPanelBytes + warp_row * kPanelRowBytes, stream.next(first_key, panel),
                 P::head_size - panel * kPanelColumns);
    }

    Probabilities probabilities[P::warp_row_tiles];
#pragma unroll
    for (int m = 0; m < P::warp_row_tiles; ++m) {
      apply_mask(scores[m], tensors, tile, first_query + 16 * m, first_key);
      softmax[m].add_keys(scores[m], probabilities[m]);
    }

#pragma unroll
    for (int panel = 0; panel < kValuePanels; ++panel) {
      add_values(softmax, panel, probabilities, stream.next(first_key, kHeadPanels + panel));
    }
  }

#pragma unroll
  for (int m = 0; m < P::warp_row_tiles; ++m) store_rows(tensors.output, tile, first_query + 16 * m, softmax[m]);
}
