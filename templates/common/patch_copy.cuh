#pragma once

#include "common/geometry.cuh"
#include "ptx/async_copy.cuh"

// Starts copying the [patch_height][patch_width][kChannels] input cells from `corner` and `first_channel` on, with
// zeros for the padding. `address_of(pixel, channel)` places each vector in shared memory.
template <int kChannels, int kThreads, class AddressOf>
__device__ __forceinline__ void copy_patch(const Half* input, Place corner, int first_channel, u32 thread,
                                           AddressOf address_of) {
  // A thread keeps one column and one vector of channels while it walks down the rows, so a step is two additions.
  constexpr u32 kPerPixel = kChannels / P::vector, kPerRow = P::patch_width * kPerPixel;
  constexpr u32 kRowsAtOnce = kPerRow < kThreads ? kThreads / kPerRow : 1;
  const Half* origin = input + (input_offset(corner) + first_channel);
#pragma unroll 1
  for (u32 slot = thread; slot < kRowsAtOnce * kPerRow; slot += kThreads) {
    const int first_row = slot / kPerRow, x = slot % kPerRow / kPerPixel, channel = slot % kPerPixel * P::vector;
    const bool column_valid = within(corner.x + x, P::width) && first_channel + channel < P::channels;
    const Half* from = as_base(origin + ((Index(first_row) * P::width + x) * P::channels + channel));
#pragma unroll
    for (int step = 0; step < P::patch_height; step += kRowsAtOnce) {
      const int y = first_row + step;
      if (step + kRowsAtOnce > P::patch_height && y >= P::patch_height) break;
      copy_or_zero<P::vector>(address_of(y * P::patch_width + x, channel), from + Index(step) * P::width * P::channels,
                              column_valid && within(corner.y + y, P::height));
    }
  }
}
