#pragma once

#include "ptx/async_copy.cuh"
#include "stem/slices.cuh"

// Starts copying the 16-byte vector at `offset` of a tensor of `kSize` halves, with zeros past its end.
template <Index kSize>
__device__ __forceinline__ void copy_clipped(Address to, const Half* tensor, Index offset, bool wanted) {
  const Index left = kSize - offset;
  const int count = !wanted || left <= 0 ? 0 : kSize % 8 == 0 || left > 8 ? 8 : int(left);
  copy_async<8>(to, tensor + offset, 2 * count);
}

// Input rows arrive as they lie in memory, in aligned vectors: raw is [patch_height][raw_vectors][8].
__device__ __forceinline__ void request_rows(Address raw, const Half* input, Place corner) {
  constexpr Index kInputSize = Index(P::batch) * P::height * P::width * P::channels;
#pragma unroll 4
  for (u32 slot = threadIdx.x; slot < P::patch_height * P::raw_vectors; slot += 128) {
    const int y = corner.y + slot / P::raw_vectors;
    const Index offset = (input_offset({corner.image, y, corner.x}) & ~Index(7)) + slot % P::raw_vectors * 8;
    copy_clipped<kInputSize>(raw + 16 * slot, input, offset, within(y, P::height) && offset >= 0);
  }
  commit_copies();
}

__device__ __forceinline__ Halves<8> first_halves(Halves<8> values, int count) {
#pragma unroll
  for (int i = 0; i < 4; ++i) values.words[i] &= 2 * i + 1 < count ? ~0u : 2 * i < count ? 0xFFFF : 0;
  return values;
}

// The first `count` of eight halves from any even address; the rest are zero.
__device__ __forceinline__ Halves<8> gather(Address from, int count) {
  u32 words[5];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = 2 * i <= count ? load_shared<2>((from & ~3u) + 4 * i).words[0] : 0;
  Halves<8> values;
#pragma unroll
  for (int i = 0; i < 4; ++i) values.words[i] = __funnelshift_r(words[i], words[i + 1], from % 4 * 8);
  return first_halves(values, count);
}

// Zeroes the values that lie left or right of the image. `first` is the first one's place in its row.
__device__ __forceinline__ void apply_padding(Halves<8>& values, int first) {
  constexpr int kRowValues = P::width * P::channels;
  if (!P::padded || (first >= 0 && first + 8 <= kRowValues)) return;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (!within(first + i, kRowValues)) values.words[i / 2] &= i % 2 == 0 ? 0xFFFF0000 : 0xFFFF;
  }
}

// Spreads the raw rows over the planes.
__device__ __forceinline__ void repack_rows(Address patch, Address raw, Place corner) {
#pragma unroll 2
  for (u32 slot = threadIdx.x; slot < P::patch_height * P::plane_pixels; slot += 128) {
    const u32 row = slot / P::plane_pixels, pixel = slot % P::plane_pixels;
    const u32 misalignment = input_offset({corner.image, corner.y + int(row), corner.x}) & 7;
    const Address run = raw + 16 * P::raw_vectors * row + 2 * (misalignment + pixel * kStep);
    Halves<8> values[P::planes];
#pragma unroll
    for (int plane = 0; plane < P::planes; ++plane) {
      const Slice slice = plane_slice(plane);
      const int part = slice.offset % kSpan;
      if (part / 8 < plane) {
        values[plane] = first_halves(values[part / 8], slice.count);
      } else {
        values[plane] = gather(run + 2 * part, slice.count);
        apply_padding(values[plane], corner.x * P::channels + int(pixel) * kStep + part);
      }
      store_shared<8>(patch + row * kPatchRowBytes + plane * kPlaneBytes + 16 * pixel, values[plane]);
    }
  }
}

// A thread's share of 64 filters, as wgmma's register operand.
struct Weights {
  u32 products[kProducts][4];

  // The filters lie together in memory, so they come in wide copies and are picked apart in shared memory.
  __device__ __forceinline__ static void request(Address scratch, const Half* weights, int first_filter) {
    for (u32 vector = threadIdx.x; vector < 8 * kDepth; vector += 128) {
      copy_clipped<P::filters * kDepth>(scratch + 16 * vector, weights, first_filter * kDepth + 8 * vector, true);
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
      const u32 low = int(column) < count ? load_shared<1>(from).words[0] : 0;
      const u32 high = int(column) + 1 < count ? load_shared<1>(from + 2).words[0] : 0;
      products[i / 4][i % 4] = low | high << 16;
    }
  }
};
