#pragma once

#include "common/geometry.cuh"

// With few channels, one filter row covers a run of `kWindow` consecutive input values, and the next output pixel's
// run starts `kStep` values later. A plane holds, for each pixel, eight values from a fixed offset in its run. Pixels
// are then 16 bytes apart, as unswizzled wgmma wants them, and a later part of the run is the same plane a few pixels
// on: the overlapping windows are read in place.
inline constexpr int kStep = P::stride_x * P::channels;
inline constexpr int kWindow = P::filter_width * P::channels;

// The whole steps that one set of planes holds.
inline constexpr int kSpanSteps = kStep < 8 ? 8 / kStep : 1;
inline constexpr int kSpan = kSpanSteps * kStep;
inline constexpr int kPlanesPerSpan = ceil_div(kSpan, 8);

// A slice is an 8-deep part of the reduction: `count` values from `offset` in the run, found in `plane`, `shift` pixels
// on.
struct Slice {
  int offset, count, plane, shift;
};

inline constexpr int kSlicesPerRow = kWindow / kSpan * kPlanesPerSpan + ceil_div(kWindow % kSpan, 8);

// A last slice that is cut short has a plane of its own. Zero weights would do, were it not for NaN and infinity.
__host__ __device__ constexpr Slice row_slice(int index) {
  const int span = index / kPlanesPerSpan, part = index % kPlanesPerSpan;
  const int offset = span * kSpan + 8 * part, whole = smaller(8, kSpan - 8 * part);
  const int count = smaller(whole, kWindow - offset);
  return {offset, count, count == whole ? part : P::planes - 1, span * kSpanSteps};
}

// A slice that lies in the plane.
__host__ __device__ constexpr Slice plane_slice(int plane) {
  return row_slice(plane == P::planes - 1 && row_slice(kSlicesPerRow - 1).plane == plane ? kSlicesPerRow - 1 : plane);
}

inline constexpr int kSlices = P::filter_height * kSlicesPerRow;
inline constexpr int kProducts = ceil_div(kSlices, 2);

// The patch is [patch_height][planes][plane_pixels][8].
inline constexpr int kPlaneBytes = 16 * P::plane_pixels;
inline constexpr int kPatchRowBytes = P::planes * kPlaneBytes;

__host__ __device__ constexpr int slice_bytes(int index) {
  const Slice slice = row_slice(index % kSlicesPerRow);
  return index / kSlicesPerRow * P::dilation_y * kPatchRowBytes + slice.plane * kPlaneBytes + 16 * slice.shift;
}

// The slice in one half of a 16-deep product. A descriptor's offsets are unsigned, so the lower address comes first.
__host__ __device__ constexpr int product_slice(int product, int half) {
  const int first = 2 * product;
  return first + 1 < kSlices && slice_bytes(first + 1) < slice_bytes(first) ? first + 1 - half : first + half;
}
