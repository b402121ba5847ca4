#pragma once

#include "common/column_walk.cuh"
#include "stem/weights.cuh"

__device__ __forceinline__ int row_values() { return P::width * P::channels; }

// How far into its 16-byte vector the row that is `row` below `corner` starts.
__device__ __forceinline__ u32 misalignment(Place corner, u32 row) {
  return (u32(cell_offset(corner)) + row * (row_values() % 8)) % 8;
}

// Input rows arrive as they lie in memory, in aligned vectors: raw is [patch_height][raw_vectors][8].
__device__ __forceinline__ void request_rows(Address raw, const Element* input, int images, Place corner) {
  walk_columns<P::patch_height, P::raw_vectors, 128>(threadIdx.x, [&](u32 vector, u32 first_row) {
    const Index first = cell_offset(corner) + Index(first_row) * row_values() + Index(8 * vector);
    return [=](int step) {
      const u32 row = first_row + step;
      const Index offset = first + Index(step) * row_values() - Index(misalignment(corner, row));
      copy_clipped<P::ends_in_whole_vector>(raw + 16 * (row * P::raw_vectors + vector), input, offset,
                                            within(corner.y + row, P::height) && offset >= 0,
                                            Index(images) * P::height * row_values());
    };
  });
  commit_copies();
}

// Ones for the first `count` of eight values that lie inside the image. `first` is their place in the input row.
__device__ __forceinline__ Packed<16> mask_of(int first, int count) {
  Packed<16> mask = {};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i < count && (!P::padded || within(first + i, row_values()))) mask.words[i / 2] |= 0xFFFFu << i % 2 * 16;
  }
  return mask;
}

// Eight values from any even address, of which only the first `count` are read.
__device__ __forceinline__ Packed<16> gather(Address from, int count) {
  u32 words[5];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = 2 * i <= count ? load_shared<4>((from & ~3u) + 4 * i).words[0] : 0;
  Packed<16> values;
#pragma unroll
  for (int i = 0; i < 4; ++i) values.words[i] = __funnelshift_r(words[i], words[i + 1], from % 4 * 8);
  return values;
}

// Spreads the raw rows over the planes, with zeros for the padding left and right.
__device__ __forceinline__ void repack_rows(Address patch, Address raw, Place corner) {
  walk_columns<P::patch_height, P::plane_pixels, 128>(threadIdx.x, [&](u32 pixel, u32 first_row) {
    struct {
      Packed<16> of[P::planes];
    } masks;
#pragma unroll
    for (int plane = 0; plane < P::planes; ++plane) {
      const Slice slice = plane_slice(plane);
      masks.of[plane] = mask_of(corner.x * P::channels + int(pixel) * kStep + slice.offset % kSpan, slice.count);
    }
    return [=](int step) {
      const u32 row = first_row + step;
      const Address run = raw + 16 * P::raw_vectors * row + 2 * (misalignment(corner, row) + pixel * kStep);
      Packed<16> values[P::planes];
#pragma unroll
      for (int plane = 0; plane < P::planes; ++plane) {
        const Slice slice = plane_slice(plane);
        const int part = slice.offset % kSpan;
        values[plane] = part / 8 < plane ? values[part / 8] : gather(run + 2 * part, slice.count);
#pragma unroll
        for (int i = 0; i < 4; ++i) values[plane].words[i] &= masks.of[plane].words[i];
        store_shared<16>(patch + row * kPatchRowBytes + plane * kPlaneBytes + 16 * pixel, values[plane]);
      }
    };
  });
}
