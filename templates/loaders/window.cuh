#pragma once

#include "common/geometry.cuh"
#include "loaders/tile_copy.cuh"

// One window of a tensor laid out as `Of`: a row of the im2col matrix, which is never materialised.
template <class Of>
class Window {
 public:
  // Positions past the end repeat the last one.
  __device__ __forceinline__ void aim(Index position, int group, PixelCount positions) {
    position = position < positions.count ? position : positions.count - 1;
    corner_ = window_corner(position_place(position));
    offset_ = (P::pointwise ? pixel_offset<Of>(position) : cell_offset<Of>(corner_)) + group * Of::group();
    if constexpr (kMasked) {
      inside_ = mask<AlongY>(corner_.y, P::height) | mask<AlongX>(corner_.x, P::width) << kFirstXBit;
      if constexpr (kHasFrames) inside_ |= mask<AlongZ>(corner_.z, P::frames) << kFirstZBit;
    }
  }

  __device__ __forceinline__ Source at(const Element* tensor, Depth depth) const {
    const Place tap = tap_place(depth.tap), cell = tap_cell(tap);
    bool valid = depth.valid;
    if constexpr (kMasked) {
      const u32 needed = 1u << tap.y | 1u << (kFirstXBit + tap.x) | (kHasFrames ? 1u << (kFirstZBit + tap.z) : 0);
      valid = ((valid ? needed : ~0u) & ~inside_) == 0;
    } else if constexpr (P::padded) {
      valid = valid && within(corner_.y + cell.y, P::height) && within(corner_.x + cell.x, P::width) &&
              (!kHasFrames || within(corner_.z + cell.z, P::frames));
    }
    return {as_base(tensor + (cell_offset<Of>(cell) + depth.channel * Of::channel())) + offset_, valid};
  }

 private:
  static constexpr bool kHasFrames = P::volume;
  static constexpr int kFirstXBit = P::filter_height, kFirstZBit = kFirstXBit + P::filter_width;
  // One bit for each tap along each axis takes one register, where the corner takes two or three. A weight gradient
  // uses a window too briefly to repay that.
  static constexpr bool kMasked = P::padded && !P::wgrad && kFirstZBit + (kHasFrames ? P::filter_frames : 0) < 32;

  template <class Along>
  __device__ __forceinline__ static u32 mask(int corner, int size) {
    u32 bits = 0;
#pragma unroll
    for (int tap = 0; tap < Along::filter; ++tap) bits |= u32(within(corner + Along::cell_of(tap), size)) << tap;
    return bits;
  }

  Index offset_;
  Place corner_;
  u32 inside_;
};
