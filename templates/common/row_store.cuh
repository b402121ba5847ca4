#pragma once

#include "common/geometry.cuh"
#include "ptx/memory.cuh"

__host__ __device__ constexpr u32 power_of_two_from(u32 least) {
  return least <= 1 ? 1 : 2 * power_of_two_from((least + 1) / 2);
}

// Stores [kRows][kColumns] outputs from shared memory, as wide as alignment allows and with neighbouring threads side
// by side. `address_of(row, column)` finds them; `pixel_of(row)` is a row's output pixel, or -1 to skip it.
template <int kRows, int kColumns, int kThreads, class AddressOf, class PixelOf>
__device__ __forceinline__ void store_rows(Half* output, int first_filter, int end_filter, u32 thread,
                                           AddressOf address_of, PixelOf pixel_of) {
  // With a power of two of threads for each row, a thread keeps its column, which spares narrow stores a division each.
  constexpr u32 kWanted = kColumns / P::store_vector;
  constexpr u32 kPerRow = P::store_vector < 8 && kWanted > 8 ? power_of_two_from(kWanted) : kWanted;
  constexpr u32 kVectors = kRows * kPerRow;
  constexpr bool kFixedColumn = kThreads % kPerRow == 0;
  constexpr int kBatch = P::store_vector < 4 ? 8 : 4;  // loads in flight
  __builtin_assume(thread < kThreads);
#pragma unroll(P::store_vector == 8 ? 8 : 2)
  for (u32 first = 0; first < kVectors; first += kBatch * kThreads) {
    Halves<P::store_vector> values[kBatch];
    u32 rows[kBatch], columns[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const u32 base = first + i * kThreads;
      rows[i] = kFixedColumn ? base / kPerRow + thread / kPerRow : (base + thread) / kPerRow;
      columns[i] = (kFixedColumn ? thread : base + thread) % kPerRow * P::store_vector;
      if (rows[i] < kRows && columns[i] < kColumns)
        values[i] = load_shared<P::store_vector>(address_of(rows[i], columns[i]));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Index pixel = pixel_of(rows[i]);
      const int filter = first_filter + columns[i];
      if (rows[i] < kRows && columns[i] < kColumns && pixel >= 0 && filter < end_filter) {
        store_global<P::store_vector>(output + (pixel * P::filters + filter), values[i]);
      }
    }
  }
}
