#pragma once

#include "common/types.cuh"

// Q, K and V pass through shared memory in panels: the rows of a tile, 64 columns wide, with the 128-byte swizzle.
// Rows and columns beyond a tensor's edges are zeros there.
inline constexpr int kPanelColumns = 64;
inline constexpr int kPanelRowBytes = 128;
inline constexpr int kHeadPanels = ceil_div(P::head_size, kPanelColumns);
inline constexpr int kValuePanels = ceil_div(P::value_tile, kPanelColumns);
inline constexpr int kQueryPanelBytes = P::query_tile * kPanelRowBytes;
inline constexpr int kKeyPanelBytes = P::key_tile * kPanelRowBytes;  // and those of a panel of V

// One multiply sums over 16 columns of Q and K, or over 16 keys.
inline constexpr int kStepDepth = 16;
inline constexpr int kKeySteps = P::key_tile / kStepDepth;

inline constexpr u32 kValueTiles = ceil_div(P::value_size, P::value_tile);

// `query_tile` rows by `value_tile` columns of one head's output, and the keys that a block visits for them.
struct OutputTile {
  int batch, head, first_query, first_column;
  int first_key, end_key;  // multiples of `key_tile`
};

// Tiles that read the same keys are neighbours, so that they find them in L2. `slice` is one of `key_split`.
__device__ __forceinline__ OutputTile output_tile(u32 index, u32 slice) {
  const u32 query_tiles = ceil_div(P::queries, P::query_tile);
  const u32 place = index / kValueTiles % query_tiles, head = index / kValueTiles / query_tiles;
  // Under a causal mask the last queries see the most keys, so they start first.
  const int first_query = (P::causal ? query_tiles - 1 - place : place) * P::query_tile;
  const u32 visible = P::causal ? smaller(P::keys, smaller(P::queries, first_query + P::query_tile)) : P::keys;
  const u32 key_tiles = (visible + P::key_tile - 1) / P::key_tile;
  return {int(head / P::heads),
          int(head % P::heads),
          first_query,
          int(index % kValueTiles) * P::value_tile,
          int(key_tiles * slice / P::key_split) * P::key_tile,
          int(key_tiles * (slice + 1) / P::key_split) * P::key_tile};
}

// Where the rows of a tensor lie, in elements.
struct RowLayout {
  long long batch_stride, head_stride, row_stride;

  __device__ __forceinline__ long long offset(const OutputTile& tile, int row) const {
    return tile.batch * batch_stride + tile.head * head_stride + row * row_stride;
  }
};

// A warp holds 16 rows of a matrix as the tensor cores leave them, the same for mma.sync and for wgmma. Four
// neighbouring lanes (a quad) share a row and the one eight below it: its two halves. Of every eight columns a thread
// has two side by side in each half, so its value `i` lies in half i / 2 % 2.
__device__ __forceinline__ int row_in_warp(int half) { return threadIdx.x % 32 / 4 + 8 * half; }

__device__ __forceinline__ int column_in_warp(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

// Q K^T for 16 queries and one tile of keys.
using Scores = float[P::key_tile / 2];
