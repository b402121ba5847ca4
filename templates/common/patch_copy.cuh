#pragma once

#include "common/box_copy.cuh"

// Starts copying a [patch_height][patch_width][kChannels] box of the input.
template <int kChannels, int kThreads, int kRowPixels = P::patch_width, class AddressOf>
__device__ __forceinline__ void copy_patch(const Element* input, Place corner, int first_channel, u32 thread,
                                           AddressOf address_of) {
  copy_box<InputSizes, P::patch_height, P::patch_width, kChannels, P::patch_vector, kThreads, kRowPixels>(
      input, corner, first_channel, thread, address_of);
}
