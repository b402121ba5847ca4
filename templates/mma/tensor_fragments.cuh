#pragma once

#include "mma/tiling.cuh"
#include "ptx/matrix.cuh"

// Loads 16 rows by 32 bytes of depth as four quarters. Those of mma's A go down first, and those of two Bs along.
template <class Part, bool kDownFirst>
__device__ __forceinline__ void load_fragment(u32 (&quarters)[4], Address part, u32 warp_row, int tile, int step) {
  constexpr int kQuarterDepth = 16 / kElementBytes;
  const u32 lane = threadIdx.x;
  const auto row_of = [&](u32 quarter) { return warp_row + 8 * (kDownFirst ? quarter % 2 : quarter / 2); };
  const auto depth_of = [](u32 quarter) { return kQuarterDepth * (kDownFirst ? quarter / 2 : quarter % 2); };
  // The swizzle repeats every eight rows of shared memory, so whole tiles or steps further down are a constant apart.
  if constexpr (!Part::transposed) {
    const u32 first = Part::at(row_of(lane / 8) + lane % 8, 2 * kQuarterDepth * step + depth_of(lane / 8));
    load_matrices(quarters, part + first + 16 * tile * Part::panel_row_bytes);
  } else if constexpr (kElementBytes == 2) {
    const u32 first = Part::at(row_of(lane / 8) + 16 * tile, depth_of(lane / 8) + lane % 8);
    load_matrices<4, true>(quarters, part + first + 16 * step * Part::panel_row_bytes);
  } else {
    // ldmatrix transposes only 16-bit values.
    constexpr int kPerWord = 4 / kElementBytes;
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      quarters[quarter] = 0;
#pragma unroll
      for (int i = 0; i < kPerWord; ++i) {
        const u32 first = Part::at(row_of(quarter) + 16 * tile + lane / 4, depth_of(quarter) + lane % 4 * kPerWord + i);
        const Address from = part + first + 2 * kQuarterDepth * step * Part::panel_row_bytes;
        quarters[quarter] |= load_shared<kElementBytes>(from).words[0] << 8 * i;
      }
    }
  }
}

// A warp's operands for 32 bytes of depth.
struct Fragments {
  static constexpr int kPerStage = P::chunk;

  u32 pixels[P::warp_row_tiles][4];
  u32 weights[P::warp_col_tiles][4];

  __device__ __forceinline__ void load(Address stage, int step) {
#pragma unroll
    for (int m = 0; m < P::warp_row_tiles; ++m) {
      load_fragment<PixelPart, true>(pixels[m], stage, threadIdx.y * kWarpPixels, m, step);
    }
#pragma unroll
    for (int n = 0; n < P::warp_col_tiles; ++n) {
      load_fragment<WeightPart, false>(weights[n], stage + kWeightsInStage, threadIdx.z * kWarpFilters, n, step);
    }
  }

  __device__ __forceinline__ void multiply_into(WarpSums& sums) const {
#pragma unroll
    for (int m = 0; m < P::warp_row_tiles; ++m) {
#pragma unroll
      for (int i = 0; i < 2 * P::warp_col_tiles; ++i) {
        const int n = m % 2 == 0 ? i : 2 * P::warp_col_tiles - 1 - i;  // back and forth, to reuse an operand
        mma_16x8(sums[m][n].at, pixels[m], weights[n / 2][n % 2 * 2], weights[n / 2][n % 2 * 2 + 1]);
      }
    }
  }
};
