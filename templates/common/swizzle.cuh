#pragma once

#include "common/types.cuh"

// Where a byte lies in a tile whose rows hold `kRowBytes` (16 to 128). The 16-byte pieces of a row are permuted as TMA
// and wgmma expect, which also puts one piece of eight consecutive rows in eight different banks.
template <int kRowBytes>
__device__ __forceinline__ u32 swizzled(u32 row, u32 byte) {
  return row * kRowBytes + (byte ^ row / (128 / kRowBytes) % (kRowBytes / 16) * 16);
}

// A tile with rows of any multiple of 16 bytes, as swizzled panels side by side.
template <int kRowCount, int kRowBytes, int kPanelRowBytes = alignment_of(kRowBytes, 128)>
struct SharedTile {
  static constexpr int rows = kRowCount, row_bytes = kRowBytes, panel_row_bytes = kPanelRowBytes;

  __device__ __forceinline__ static u32 offset(u32 row, u32 byte) {
    if constexpr (panel_row_bytes == row_bytes) return swizzled<panel_row_bytes>(row, byte);
    return byte / panel_row_bytes * (rows * panel_row_bytes) + swizzled<panel_row_bytes>(row, byte % panel_row_bytes);
  }
};
