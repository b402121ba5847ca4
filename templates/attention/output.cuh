#pragma once

#include "attention/softmax.cuh"

// Word j of a quad's lane i changes places with word i of its lane j.
__device__ __forceinline__ void transpose_in_quad(u32 (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (threadIdx.x & bit) != 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & bit) continue;
      const u32 received = __shfl_xor_sync(~0u, upper ? words[i] : words[i + bit], bit);
      words[i] = upper ? received : words[i];
      words[i + bit] = upper ? words[i + bit] : received;
    }
  }
}

// Divides the 16 rows from `first_query` by their sums, and stores them. A quad first trades its pairs, so that each
// thread writes 16 bytes.
__device__ __forceinline__ void store_rows(Element* output, const OutputTile& tile, int first_query,
                                           OnlineSoftmax& softmax) {
  const RowLayout rows = {P::output_batch_stride, P::output_head_stride, P::output_row_stride};
  const int own_column = threadIdx.x % 4 * 8;
  const int columns = smaller(P::value_tile, P::value_size - tile.first_column);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float sum = softmax.sum[half];
    sum += __shfl_xor_sync(~0u, sum, 1);
    sum += __shfl_xor_sync(~0u, sum, 2);
    const float factor = approximate_reciprocal(sum);
    const int query = first_query + row_in_warp(half);
    Element* row = output + rows.offset(tile, query) + tile.first_column + own_column;
#pragma unroll
    for (int column = 0; column < P::value_tile; column += 32) {
      Packed<16> eight;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int i = column / 2 + 4 * j + 2 * half;
        eight.words[j] = narrow_pair<P::format, false>(softmax.output(i) * factor, softmax.output(i + 1) * factor);
      }
      transpose_in_quad(eight.words);
      if (query < P::queries && column + own_column < columns) store_global<16>(row + column, eight);
    }
  }
}
