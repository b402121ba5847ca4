#pragma once

#include "common/types.cuh"

// Visits every cell of a [kRows][kColumns] grid. A thread keeps its column while it walks down the rows, so that
// `begin(column, first_row)` does the index arithmetic once. It returns a function that is then called with each of
// the thread's distances below `first_row`, all known at compile time.
template <int kRows, u32 kColumns, u32 kThreads, class Begin>
__device__ __forceinline__ void walk_columns(u32 thread, Begin begin) {
  constexpr int kRowsAtOnce = kColumns < kThreads ? kThreads / kColumns : 1;
  __builtin_assume(thread < kThreads);
#pragma unroll 1
  for (u32 slot = thread; slot < kRowsAtOnce * kColumns; slot += kThreads) {
    const u32 first_row = kRowsAtOnce == 1 ? 0 : slot / kColumns;
    const auto visit = begin(slot - first_row * kColumns, first_row);
#pragma unroll
    for (int step = 0; step < kRows; step += kRowsAtOnce) {
      if (step + kRowsAtOnce <= kRows || first_row + step < kRows) visit(step);
    }
  }
}
