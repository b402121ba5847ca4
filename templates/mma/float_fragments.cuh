#pragma once

#include "mma/tiling.cuh"

// Two places of depth for a row that is `further`, a multiple of eight, past `row`.
template <class Part>
__device__ __forceinline__ Floats<2> load_pair(Address part, u32 row, int further, int depth) {
  if constexpr (Part::transposed) {
    return {load_shared_floats<1>(part + Part::at(row + further, depth)).at[0],
            load_shared_floats<1>(part + Part::at(row + further, depth + 1)).at[0]};
  }
  return load_shared_floats<2>(part + Part::at(row, depth) + further * Part::panel_row_bytes);
}

// No tensor core multiplies f32 exactly. Each thread makes the sums that mma would give it with FMAs instead.
struct Fragments {
  static constexpr int kPerStage = kStageDepth / 2;

  Floats<2> pixels[2 * P::warp_row_tiles];
  Floats<2> weights[4 * P::warp_col_tiles];

  __device__ __forceinline__ void load(Address stage, int step) {
    const u32 pixel = threadIdx.y * kWarpPixels + threadIdx.x / 4;
    const u32 filter = threadIdx.z * kWarpFilters + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * P::warp_row_tiles; ++i) pixels[i] = load_pair<PixelPart>(stage, pixel, 8 * i, 2 * step);
#pragma unroll
    for (int i = 0; i < 4 * P::warp_col_tiles; ++i) {
      weights[i] = load_pair<WeightPart>(stage + kWeightsInStage, filter + i % 2, i / 2 * 8, 2 * step);
    }
  }

  __device__ __forceinline__ void multiply_into(WarpSums& sums) const {
#pragma unroll
    for (int i = 0; i < 4 * P::warp_row_tiles; ++i) {
      const int depth = i / (2 * P::warp_row_tiles), row = i % (2 * P::warp_row_tiles);
#pragma unroll
      for (int column = 0; column < 4 * P::warp_col_tiles; ++column) {
        float& sum = sums[row / 2][column / 2].at[row % 2 * 2 + column % 2];
        sum = fmaf(pixels[row].at[depth], weights[column].at[depth], sum);
      }
    }
  }
};
