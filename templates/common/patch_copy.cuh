#pragma once

#include "common/column_walk.cuh"
#include "common/geometry.cuh"
#include "ptx/async_copy.cuh"

// Starts copying the [patch_height][patch_width][kChannels] input cells from `corner` and `first_channel` on, with
// zeros for the padding. `address_of(pixel, channel)` places each vector in shared memory.
template <int kChannels, int kThreads, class AddressOf>
__device__ __forceinline__ void copy_patch(const Half* input, Place corner, int first_channel, u32 thread,
                                           AddressOf address_of) {
  constexpr u32 kPerPixel = kChannels / P::vector;
  const Half* origin = input + (input_offset(corner) + first_channel);
  walk_columns<P::patch_height, P::patch_width * kPerPixel, kThreads>(thread, [&](u32 column, int first_row) {
    const int x = column / kPerPixel, channel = column % kPerPixel * P::vector;
    const bool column_valid = within(corner.x + x, P::width) && first_channel + channel < P::channels;
    const Half* from = as_base(origin + ((Index(first_row) * P::width + x) * P::channels + channel));
    return [=](int step) {
      const int y = first_row + step;
      copy_or_zero<P::vector>(address_of(y * P::patch_width + x, channel), from + Index(step) * P::width * P::channels,
                              column_valid && within(corner.y + y, P::height));
    };
  });
}
