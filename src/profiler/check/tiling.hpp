#pragma once

#include "profiler/check/layer.hpp"

namespace convtune::reference {

// How templates/check/sums.cuh shares out a layer's matrix products.
struct Tiling {
  static constexpr i64 kThreads = 256;

  // Powers of two: a block's outputs, a thread's, and the depth that is staged at a time.
  i64 groups = 1, rows = 1, columns = 1;
  i64 thread_rows = 1, thread_columns = 1;
  i64 step = 1;
  // Neighbouring threads load along the depth, since that is how the operand lies in memory.
  bool a_depth_first = false, b_depth_first = false;

  i64 group_tiles = 1, row_tiles = 1, column_tiles = 1;
  // Too few tiles to fill a GPU are cut along the depth, at multiples of kThreads.
  i64 slices = 1, slice_depth = kThreads;
  i64 blocks = 1;
};

Tiling tiling_of(const Layer& layer);

}  // namespace convtune::reference
