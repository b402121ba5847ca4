#pragma once

#include "common/wide_outputs.cuh"
#include "hopper/panel.cuh"

// A max pool of a finished panel. The windows do not overlap, and each lies within one consumer's rectangle.
__device__ __forceinline__ void summarise(const Tensors& tensors, const Consumer& consumer, const Destination& to,
                                          const Panel& panel) {
  constexpr u32 kLanes = P::panel_filters / 8, kAcross = P::tile_columns / P::pool_window_x;
  constexpr u32 kWindows = kAcross * (P::consumer_rows / P::pool_window_y);
  const u32 thread = opaque(consumer.thread), column = thread % kLanes * 8;
  const int filter = panel.first_filter() + column;
  const Place origin = to.rows.origin;
  if (filter >= kGroupFilters || origin.image >= P::batch) return;
#pragma unroll 2
  for (u32 window = thread / kLanes; window < kWindows; window += kWarpgroupThreads / kLanes) {
    const u32 down = window / kAcross, across = window % kAcross;
    const u32 corner = down * P::pool_window_y * P::tile_columns + across * P::pool_window_x;
    Packed<16> largest;
#pragma unroll
    for (int tap = 0; tap < P::pool_window_y * P::pool_window_x; ++tap) {
      const Packed<16> values = widened_outputs(load_shared<8 * kOutBytes>(
          panel.at(corner + tap / P::pool_window_x * P::tile_columns + tap % P::pool_window_x, column)));
      largest = tap == 0 ? values : larger(largest, values);
    }
    const int y = origin.y / P::pool_window_y + down, x = origin.x / P::pool_window_x + across;
    if (y < P::pooled_height && x < P::pooled_width) {
      const Index pixel = (Index(origin.image) * P::pooled_height + y) * P::pooled_width + x;
      store_global(tensors.pooled + pixel * kGroupFilters + filter, narrowed_outputs(largest));
    }
  }
}
