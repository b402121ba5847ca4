#pragma once

#include "common/phase.cuh"
#include "ptx/async_copy.cuh"

__host__ __device__ constexpr u32 power_of_two_from(u32 least) {
  return least <= 1 ? 1 : 2 * power_of_two_from((least + 1) / 2);
}

// Moves [kRows][kColumns] outputs between shared and global memory, as wide as alignment allows and with neighbouring
// threads side by side. `address_of(row, column)` finds them in shared memory; `pixel_of(row)` is a row's output pixel,
// or -1 to skip it.
template <int kRows, int kColumns, int kThreads>
struct RowTransfer {
  int group, first_filter;
  u32 thread;

  template <class AddressOf, class PixelOf>
  __device__ __forceinline__ void store(Out* output, AddressOf address_of, PixelOf pixel_of) const {
    constexpr int kBatch = kBytes < 8 ? 8 : 4;  // loads in flight
// With phases, finding a pixel takes too many registers to do many at once.
#pragma unroll(kPhases > 1 ? 1 : kBytes == 16 ? 8 : 2)
    for (u32 first = 0; first < kVectors; first += kBatch * kThreads) {
      Packed<kBytes> values[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        // Under its store's condition, a load would be moved down to that store.
        const Slot slot = slot_at(first + i * kThreads);
        values[i] =
            load_shared<kBytes>(address_of(min(slot.row, kRows - 1), min(slot.column, kColumns - P::store_vector)));
      }
      if constexpr (kBytes < 8) __syncwarp();  // or ptxas makes each narrow store wait for a load of its own
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        visit_if_wanted(first + i * kThreads, pixel_of,
                        [&](Slot, Index offset) { store_global(output + offset, values[i]); });
      }
    }
  }

  // Starts copying the residual to where the outputs will be.
  template <class AddressOf, class PixelOf>
  __device__ __forceinline__ void request(const Out* residual, AddressOf address_of, PixelOf pixel_of) const {
#pragma unroll 4
    for (u32 first = 0; first < kVectors; first += kThreads) {
      visit_if_wanted(first, pixel_of, [&](Slot slot, Index offset) {
        copy_or_zero<kBytes>(address_of(slot.row, slot.column), residual + residual_offset(offset), true);
      });
    }
  }

 private:
  static constexpr int kBytes = P::store_vector * kOutBytes;
  // With a power of two of threads for each row, a thread keeps its column, which spares narrow stores a division each.
  static constexpr u32 kWanted = kColumns / P::store_vector;
  static constexpr u32 kPerRow = kBytes < 16 && kWanted > 8 ? power_of_two_from(kWanted) : kWanted;
  static constexpr u32 kVectors = kRows * kPerRow;

  struct Slot {
    u32 row, column;

    __device__ __forceinline__ bool exists() const { return row < kRows && column < kColumns; }
  };

  // This thread's vector, when the first thread has the `first`.
  __device__ __forceinline__ Slot slot_at(u32 first) const {
    __builtin_assume(thread < kThreads);
    if constexpr (kThreads % kPerRow == 0)
      return {first / kPerRow + thread / kPerRow, thread % kPerRow * P::store_vector};
    return {(first + thread) / kPerRow, (first + thread) % kPerRow * P::store_vector};
  }

  template <class PixelOf, class Visit>
  __device__ __forceinline__ void visit_if_wanted(u32 first, PixelOf pixel_of, Visit visit) const {
    const Slot slot = slot_at(first);
    const Index pixel = pixel_of(slot.row);
    const int filter = first_filter + slot.column;
    if (slot.exists() && pixel >= 0 && filter < P::group_filters) visit(slot, output_offset(group, pixel, filter));
  }
};
