#pragma once

#include "common/types.cuh"

// Where a half lies in a tile whose rows hold `kRowBytes` (16 to 128). The 16-byte pieces of a row are permuted as TMA
// and wgmma expect, which also puts one piece of eight consecutive rows in eight different banks.
template <int kRowBytes>
__device__ __forceinline__ u32 swizzled(u32 row, u32 column) {
  return row * kRowBytes + (2 * column ^ row / (128 / kRowBytes) % (kRowBytes / 16) * 16);
}

// A tile of any width that is a multiple of 16 halves, as swizzled panels side by side.
template <int kRows, int kColumns>
__device__ __forceinline__ u32 tile_offset(u32 row, u32 column) {
  constexpr int kPanel = alignment_of(kColumns, 64);
  if constexpr (kPanel == kColumns) {
    return swizzled<2 * kPanel>(row, column);
  } else {
    return column / kPanel * (kRows * 2 * kPanel) + swizzled<2 * kPanel>(row, column % kPanel);
  }
}
