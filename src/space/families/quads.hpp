#pragma once

#include <algorithm>

#include "space/cost.hpp"

namespace convtune {

// How warps convolve a rectangle of outputs with one filter for each channel, on the tensor cores.
// templates/depthwise_mma/quads.cuh explains it. Costs are those of one warp, which has eight channels.
struct Quads {
  static constexpr i64 kLongestStrip = 16;  // its code is unrolled

  i64 rows, columns, filter_height, filter_width, warps;

  static bool suits_filter(i64 size) { return size % 2 == 1 && size <= 9; }
  // The least pixels from one row of a patch to the next that leave no bank conflicts.
  static i64 row_pixels(i64 patch_width) { return patch_width | 2; }
  static i64 pixel_bytes(i64 channels) { return 2 * channels | 16; }

  bool fits() const { return warps > 0 && rows / 2 <= 16 * warps && strip_length() <= kLongestStrip; }
  i64 strip_length() const { return ceil_div(columns / 2, 16 * warps / (rows / 2)); }
  i64 window_down() const { return filter_height / 2 + 1; }
  i64 window_across() const { return filter_width / 2 + 1; }

  i64 weight_registers() const { return 4 * window_down() * window_across(); }
  i64 registers() const {
    // In a long strip, the compiler loads ahead.
    return weight_registers() +
           (strip_length() > window_across() ? 16 * window_across() + 40 : 16 * strip_length() + 20);
  }
  // Each is 16 bytes for every lane.
  i64 loads() const { return 2 * window_down() * (strip_length() + window_across() - 1); }
  // As instructions of 16 x 8 x 16.
  double multiplies() const { return real(strip_length() * weight_registers()) / 2; }
  i64 lane_outputs() const { return 16 * strip_length(); }
};

}  // namespace convtune
