#pragma once

#include "common/types.cuh"

// Packs narrow pieces side by side. `piece(i)` gives the i-th as a Packed<kPieceBytes> whose unused bits are zero.
template <int kBytes, int kPieceBytes, class Piece>
__device__ __forceinline__ Packed<kBytes> joined(Piece piece) {
  Packed<kBytes> whole = {};
#pragma unroll
  for (int byte = 0; byte < kBytes; byte += kPieceBytes) {
    const Packed<kPieceBytes> part = piece(byte / kPieceBytes);
#pragma unroll
    for (int word = 0; word < ceil_div(kPieceBytes, 4); ++word)
      whole.words[byte / 4 + word] |= part.words[word] << byte % 4 * 8;
  }
  return whole;
}
