#pragma once

#include "attention/tiling.cuh"
#include "common/values.cuh"
#include "ptx/memory.cuh"

__device__ __forceinline__ float minus_infinity() { return __uint_as_float(0xFF800000); }

// scores = scale * scores + mask. Each thread reads its own elements, so the mask's rows need no alignment.
__device__ __forceinline__ void add_mask(Scores& scores, const Element* mask, const OutputTile& tile, int first_query,
                                         int first_key) {
  const RowLayout rows = {P::mask_batch_stride, P::mask_head_stride, P::mask_row_stride};
  constexpr int kTogether = P::mask_in_pairs ? 2 : 1;
  constexpr int kBytes = kTogether * kElementBytes;
  const int own_key = first_key + column_in_warp(0);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = smaller(first_query + row_in_warp(half), P::queries - 1);
    const Element* row = mask + rows.offset(tile, query) + own_key;
#pragma unroll
    for (int i = 0; i < P::key_tile / 4; i += kTogether) {
      const int key = i / 2 * 8 + i % 2;
      const bool exists = P::whole_key_tiles || key < P::keys - own_key;
      const Floats<kTogether> terms =
          unpack<P::format, kTogether>(exists ? load_global<kBytes>(row + key) : Packed<kBytes>{});
#pragma unroll
      for (int j = 0; j < kTogether; ++j) {
        float& score = scores[i / 2 * 4 + 2 * half + i % 2 + j];
        score = fmaf(score, P::scale, terms.at[j]);
      }
    }
  }
}

// The first key that a query does not see.
__device__ __forceinline__ int end_of_keys(int query) { return P::causal ? smaller(P::keys, query + 1) : P::keys; }

// Applies the problem's mask to the scores of the 16 queries from `first_query`, and hides the keys beyond the last.
// It is a template because only a problem with an additive mask has `tensors.mask`.
template <class Arguments>
__device__ __forceinline__ void apply_mask(Scores& scores, const Arguments& tensors, const OutputTile& tile,
                                           int first_query, int first_key) {
  if constexpr (P::additive_mask) add_mask(scores, tensors.mask, tile, first_query, first_key);
  constexpr bool kHidesKeys = P::causal || !P::whole_key_tiles;
  if (kHidesKeys && first_key + P::key_tile > end_of_keys(first_query)) {
#pragma unroll
    for (int i = 0; i < P::key_tile / 2; ++i) {
      const int room = end_of_keys(first_query + row_in_warp(i / 2 % 2)) - first_key - column_in_warp(0);
      if (i / 4 * 8 + i % 2 >= room) scores[i] = minus_infinity();
    }
  }
}
