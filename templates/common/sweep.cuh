#pragma once

#include "common/types.cuh"

__host__ __device__ constexpr int common_divisor(int a, int b) { return b == 0 ? a : common_divisor(b, a % b); }

// How a window moves along one axis of the input. It stops at P::positions_x places, say, `step` cells apart, the first
// of which starts `lead` cells before the input.
//
// In a transposed convolution, output `position * stride + phase` reads input `position + (phase + pad - tap *
// dilation) / stride` through only those taps for which that divides. So each phase is a convolution of stride 1 with
// some of the taps, and nothing is multiplied by an inserted zero.
template <int kFilter, int kStride, int kDilation, int kPad, int kLead>
struct Sweep {
  static constexpr int filter = kFilter, lead = kLead;
  static constexpr int phases = P::transposed ? kStride : 1;
  static constexpr int step = P::transposed ? 1 : kStride;

  // Between the taps of one phase.
  static constexpr int tap_step = phases / common_divisor(phases, kDilation);

  // How far into the window a tap reads.
  __host__ __device__ static constexpr int cell_of(u32 tap) {
    constexpr u32 kFirst = u32(kPad) + u32(kLead) * kStride + kStride - 1;
    return P::transposed ? (kFirst - tap * kDilation) / kStride : tap * kDilation;
  }

  // `filter` if the phase has no tap.
  __host__ __device__ static constexpr u32 first_tap(u32 phase) {
    for (u32 tap = 0; tap < u32(smaller(tap_step, kFilter)); ++tap) {
      if ((phase + u32(kPad)) % phases == tap * kDilation % phases) return tap;
    }
    return kFilter;
  }

  __host__ __device__ static constexpr u32 taps_from(u32 first) { return (kFilter - first + tap_step - 1) / tap_step; }

  // index / taps. Phases with any taps differ by at most one, so the divisor is one of two constants.
  __device__ __forceinline__ static u32 divide(u32 index, u32 taps) {
    constexpr u32 kMost = ceil_div(kFilter, tap_step);
    constexpr u32 kFewest = kFilter < tap_step ? 1 : kFilter / tap_step;
    return taps == kMost ? index / kMost : index / kFewest;
  }
};

using AlongZ = Sweep<P::filter_frames, P::stride_z, P::dilation_z, P::pad_front, P::lead_front>;
using AlongY = Sweep<P::filter_height, P::stride_y, P::dilation_y, P::pad_top, P::lead_top>;
using AlongX = Sweep<P::filter_width, P::stride_x, P::dilation_x, P::pad_left, P::lead_left>;
