#pragma once

#include "ptx/async_copy.cuh"
#include "stem/slices.cuh"

// Starts copying the 16-byte vector at `offset` of a tensor of `parts` times `kPart` values, with zeros past its end.
template <bool kEndsInWholeVector>
__device__ __forceinline__ void copy_clipped(Address to, const Element* tensor, Index offset, bool wanted, Index size) {
  const Index whole = size & ~Index(7);
  if (kEndsInWholeVector || !wanted || offset != whole) {
    copy_or_zero<16>(to, tensor + offset, wanted && offset < whole);
    return;
  }
  Packed<16> last = {};
#pragma unroll
  for (int i = 0; i < 7; ++i) {
    if (whole + i < size) last.words[i / 2] |= u32(tensor[whole + i]) << i % 2 * 16;
  }
  store_shared<16>(to, last);
}

// A thread's share of 64 filters, as wgmma's register operand.
struct Weights {
  u32 products[kProducts][4];

  // The filters lie together in memory, so they come in wide copies and are picked apart in shared memory.
  __device__ __forceinline__ static void request(Address scratch, const Element* weights, int first_filter) {
    for (u32 vector = threadIdx.x; vector < 8 * kDepth; vector += 128) {
      copy_clipped<kGroupFilters * kDepth % 8 == 0>(scratch + 16 * vector, weights, first_filter * kDepth + 8 * vector,
                                                    true, kGroupFilters * kDepth);
    }
  }

  __device__ __forceinline__ void pick(Address scratch, u32 filter) {
    const u32 column = threadIdx.x % 4 * 2;
    const Address first = scratch + 2 * (filter * kDepth + column);
#pragma unroll
    for (int i = 0; i < 4 * kProducts; ++i) {
      const int index = product_slice(i / 4, i / 2 % 2);
      const Slice slice = row_slice(index % kSlicesPerRow);
      const int count = index < kSlices ? slice.count : 0;
      const Address from = first + 2 * (i % 2 * 8 * kDepth + index / kSlicesPerRow * kWindow + slice.offset);
      const u32 low = int(column) < count ? load_shared<2>(from).words[0] : 0;
      const u32 high = int(column) + 1 < count ? load_shared<2>(from + 2).words[0] : 0;
      products[i / 4][i % 4] = low | high << 16;
    }
  }
};
