#pragma once

#include "common/geometry.cuh"

inline constexpr u32 kPhases = AlongZ::phases * AlongY::phases * AlongX::phases;

// The outputs of a transposed convolution that share their taps. Any other product has one phase, with every tap.
class Phase : PixelCount {
 public:
  __device__ __forceinline__ Phase(u32 index, PixelCount pixels)
      : PixelCount(pixels),
        z_(index / AlongX::phases / AlongY::phases % AlongZ::phases),
        y_(index / AlongX::phases % AlongY::phases),
        x_(index % AlongX::phases) {}

  __device__ __forceinline__ u32 taps() const { return kPhases == 1 ? kTaps : z_.taps() * y_.taps() * x_.taps(); }

  // The place among all taps of this phase's `index`-th.
  __device__ __forceinline__ u32 tap(u32 index) const {
    if constexpr (kPhases == 1) return index;
    const u32 x = x_.take_tap(index), y = y_.take_tap(index), z = z_.take_tap(index);
    return (z * P::filter_height + y) * P::filter_width + x;
  }

  __device__ __forceinline__ PixelCount pixels() const { return *this; }

  // The output pixel for a position of the window, or -1 if there is none.
  __device__ __forceinline__ Index pixel(Index position) const {
    if (position >= count) return -1;
    if constexpr (kPhases == 1) return position;
    const Place place = position_place(position);
    return output_pixel({place.image, z_.output(place.z), y_.output(place.y), x_.output(place.x)});
  }

 private:
  template <class Along>
  struct Axis {
    u32 phase, first;

    __device__ __forceinline__ explicit Axis(u32 index) : phase(index), first(Along::first_tap(index)) {}
    __device__ __forceinline__ u32 taps() const { return Along::taps_from(first); }
    __device__ __forceinline__ int output(int position) const { return position * Along::phases + phase; }

    // Takes the lowest digit off `index`.
    __device__ __forceinline__ u32 take_tap(u32& index) const {
      const u32 rest = Along::divide(index, taps()), digit = index - rest * taps();
      index = rest;
      return first + digit * Along::tap_step;
    }
  };

  Axis<AlongZ> z_;
  Axis<AlongY> y_;
  Axis<AlongX> x_;
};
