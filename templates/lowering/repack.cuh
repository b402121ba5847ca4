#pragma once

#include "common/prologue.cuh"
#include "lowering/repack_gather.cuh"
#include "lowering/repack_tile.cuh"

// Does this block's part of a copy, if it has one. `block` counts from the copy's first, and then from the next one's.
template <int kCopy>
__device__ __forceinline__ void repack(const char* from, const Destination& to, u32& block, int images,
                                       Address shared) {
  const u32 blocks = Side<kCopy, 1>::blocks_in(images);
  if (block < blocks) {
    if constexpr (P::plans.at[kCopy].tiled) {
      const TurnedTile<kCopy> tile(block, images, shared);
      tile.load(from);
      __syncthreads();
      tile.store(to);
    } else {
      gather_vectors<kCopy>(from, to, block, images);
    }
  }
  block -= blocks;
}

// Changes the layout of up to four tensors. It is a template because only the pointers in use exist.
// The header before this one supplies `Destination`.
template <class Pointers>
__device__ __forceinline__ void run(const Pointers& tensors, Address shared) {
  prefetch_inputs(tensors);
  wait_for_inputs();
  u32 block = blockIdx.x;
  repack<0>(tensors.from_0, {tensors, tensors.to_0}, block, tensors.batch, shared);
  if constexpr (P::copies > 1) repack<1>(tensors.from_1, {tensors, tensors.to_1}, block, tensors.batch, shared);
  if constexpr (P::copies > 2) repack<2>(tensors.from_2, {tensors, tensors.to_2}, block, tensors.batch, shared);
  if constexpr (P::copies > 3) repack<3>(tensors.from_3, {tensors, tensors.to_3}, block, tensors.batch, shared);
}
