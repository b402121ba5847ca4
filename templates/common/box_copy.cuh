#pragma once

#include "common/column_walk.cuh"
#include "common/geometry.cuh"
#include "ptx/async_copy.cuh"

// Of the tensor that has the windows.
struct InputSizes {
  static constexpr int channels = P::channels, pitch = P::input_pitch;

  __device__ __forceinline__ static int frames() { return P::frames; }
  __device__ __forceinline__ static int height() { return P::height; }
  __device__ __forceinline__ static int width() { return P::width; }
};

// Starts copying [kRows][kColumns][kChannels] cells of one frame of a channels-last tensor, from `corner` and
// `first_channel` on, with zeros for those outside it. `Sizes` has the tensor's frames, height, width and channels, and
// the pitch of its pixels. `address_of(pixel, channel)` places each vector in shared memory, where rows are
// `kRowPixels` apart.
template <class Sizes, int kRows, int kColumns, int kChannels, int kVector, int kThreads, int kRowPixels = kColumns,
          class AddressOf>
__device__ __forceinline__ void copy_box(const Element* tensor, Place corner, int first_channel, u32 thread,
                                         AddressOf address_of) {
  constexpr u32 kPerPixel = kChannels / kVector;
  const auto offset = [](Index row, int x) { return (row * Sizes::width() + x) * Sizes::pitch; };
  const Index top = (Index(corner.image) * Sizes::frames() + corner.z) * Sizes::height() + corner.y;
  const Element* origin = tensor + (offset(top, corner.x) + first_channel);
  const bool has_frame = !P::volume || within(corner.z, Sizes::frames());
  walk_columns<kRows, kColumns * kPerPixel, kThreads>(thread, [&](u32 column, int first_row) {
    const int x = column / kPerPixel, channel = column % kPerPixel * kVector;
    const bool column_valid =
        has_frame && within(corner.x + x, Sizes::width()) && first_channel + channel < Sizes::channels;
    const Element* from = as_base(origin + (offset(first_row, x) + channel));
    return [=](int step) {
      const int y = first_row + step;
      copy_or_zero<kVector * kElementBytes>(address_of(y * kRowPixels + x, channel), from + offset(step, 0),
                                            column_valid && within(corner.y + y, Sizes::height()));
    };
  });
}
