#pragma once

#include "hopper/tiling.cuh"
#include "ptx/barrier.cuh"
#include "ptx/tma.cuh"

// `kExtent` rows of an operand whose map has the axes channel, row, tap and group, the first two swapped if it is
// transposed. What lies past an edge reads as zero. With multicast, each block of the cluster loads half of every box.
template <bool kTransposed, int kExtent, int kPanel, bool kMulticast>
struct MatrixBoxes {
  int group, first_row;

  // Calls `visit(offset in the stage, box)`.
  template <class Visit>
  __device__ __forceinline__ void for_each(Slice slice, Visit visit) const {
    const int half = kMulticast ? cluster_rank() * ((kTransposed ? P::stage_channels : kExtent) / 2) : 0;
    if constexpr (kTransposed) {
#pragma unroll
      for (int row = 0; row < kExtent; row += kPanel) {
        visit(row * kRowBytes + half * kPanel * kElementBytes,
              Box{first_row + row, slice.channel + half, int(slice.tap), group});
      }
    } else {
      visit(half * kRowBytes, Box{slice.channel, first_row + half, int(slice.tap), group});
    }
  }

  __device__ __forceinline__ void load(Address stage, const TensorMap* map, Address full, Slice slice) const {
    for_each(slice, [&](u32 offset, Box box) { load_box<kMulticast>(stage + offset, map, full, box); });
  }

  __device__ __forceinline__ void prefetch(const TensorMap* map, Slice slice) const {
    for_each(slice, [&](u32, Box box) { prefetch_box(map, box); });
  }
};
