#pragma once

#include "common/geometry.cuh"
#include "common/swizzle.cuh"
#include "common/wide_outputs.cuh"
#include "ptx/memory.cuh"

// A tile is `pooled_rows` by `pooled_columns` windows of a max pool, and computes every output that they cover.
__device__ __forceinline__ Place first_window_of(u32 tile) {
  const u32 across = ceil_div(P::pooled_width, P::pooled_columns), down = ceil_div(P::pooled_height, P::pooled_rows);
  return {int(tile / u32(P::image_tiles)), 0, int(tile / across % down * P::pooled_rows),
          int(tile % across * P::pooled_columns)};
}

__device__ __forceinline__ Place origin_of_tile(u32 tile) {
  const Place window = first_window_of(tile);
  return {window.image, 0, max(0, window.y * P::pool_stride_y - P::pool_pad_y),
          max(0, window.x * P::pool_stride_x - P::pool_pad_x)};
}

// Pools each row along its width, and keeps the maxima of the open row of windows in registers. A row of outputs
// belongs to at most two rows of windows: it is then the last of one, and the first of the next.
struct RowWriter {
  static constexpr int kLanes = smaller(64, kGroupFilters) / 8, kEach = ceil_div(P::pooled_columns * kLanes, 128);

  const Tensors& tensors;
  int first_filter;
  Place window;  // the first of the open row
  int end_y;
  Packed<16> largest[kEach];

  __device__ __forceinline__ void begin(u32 tile) {
    window = first_window_of(tile);
    end_y = min(window.y + P::pooled_rows, P::pooled_height);
#pragma unroll
    for (int i = 0; i < kEach; ++i) largest[i] = {{kLowestPair, kLowestPair, kLowestPair, kLowestPair}};
  }

  // Takes a [n pixels][64 filters] panel that all threads have just written.
  __device__ __forceinline__ void store(Address panel, Place first) {
    __syncthreads();
    Packed<16> of_row[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const u32 item = threadIdx.x + 128 * i;
      const int x = min(window.x + int(min(item / kLanes, u32(P::pooled_columns - 1))), P::pooled_width - 1);
#pragma unroll
      for (int tap = 0; tap < P::pool_window_x; ++tap) {
        // In place of padding, it reads the edge again.
        const int column = min(max(x * P::pool_stride_x - P::pool_pad_x + tap, 0), P::out_width - 1) - first.x;
        const Packed<16> values = load_shared<16>(panel + swizzled<128>(column, item % kLanes * 16));
        of_row[i] = tap == 0 ? values : larger(of_row[i], values);
      }
      largest[i] = larger(largest[i], of_row[i]);
    }
    while (window.y < end_y && first.y == min(top() + P::pool_window_y, P::out_height) - 1) {
      store_windows();
      ++window.y;
#pragma unroll
      for (int i = 0; i < kEach; ++i)
        largest[i] = top() <= first.y ? of_row[i] : Packed<16>{{kLowestPair, kLowestPair, kLowestPair, kLowestPair}};
    }
  }

  __device__ __forceinline__ void finish() const {}

  __device__ __forceinline__ int top() const { return window.y * P::pool_stride_y - P::pool_pad_y; }

  __device__ __forceinline__ void store_windows() const {
    const Index first_pixel = (Index(window.image) * P::pooled_height + window.y) * P::pooled_width + window.x;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const u32 item = threadIdx.x + 128 * i;
      const int across = item / kLanes, filter = first_filter + item % kLanes * 8;
      if (across < P::pooled_columns && window.x + across < P::pooled_width && filter < kGroupFilters) {
        store_global(tensors.pooled + (first_pixel + across) * kGroupFilters + filter, narrowed_outputs(largest[i]));
      }
    }
  }
};
