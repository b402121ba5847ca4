#pragma once

#include "hopper/consumer.cuh"
#include "hopper/schedule.cuh"
#include "ptx/wgmma.cuh"

// How wgmma finds an operand in a stage. Unless it is transposed, `kGroupBytes` separate groups of eight rows.
template <bool kTransposed, int kPanel, int kGroupBytes>
struct Operand {
  static constexpr int kPanelRowBytes = kPanel * kElementBytes;
  static constexpr int step_bytes = kTransposed ? 16 * kPanelRowBytes : 32;  // to the next instruction's depth
  static constexpr int matrix_bytes = 8 * kGroupBytes;                       // to the next 64 rows

  __device__ __forceinline__ static u64 describe(Address start) {
    return kTransposed ? describe_matrix(start, P::stage_channels * kPanelRowBytes, 8 * kPanelRowBytes, kPanelRowBytes)
                       : describe_matrix(start, 16, kGroupBytes, kRowBytes);
  }
};

// Issues the multiplies for one stage of weights.
__device__ __forceinline__ void multiply_step(Sums& sums, Address pixels, Address weights, int first_tap,
                                              bool accumulate) {
  using Pixels = Operand<P::input_transposed, P::pixel_panel, kPixelGroupBytes>;
  using Weights = Operand<P::weights_transposed, P::weight_panel, 8 * kRowBytes>;
  const u64 first_pixels = Pixels::describe(pixels), first_weights = Weights::describe(weights);
  constexpr int kMatrixBytes = P::pixels_on_m ? Pixels::matrix_bytes : Weights::matrix_bytes;
  constexpr int kChannels = P::most_channels > P::shortcut_channels ? P::most_channels : P::shortcut_channels;
  begin_products();
#pragma unroll
  for (int tap = 0; tap < P::taps_per_step; ++tap) {
#pragma unroll
    for (int k = 0; k < ceil_div(smaller(kChannels, P::stage_channels) * kElementBytes, 32); ++k) {
      const u64 x = moved(first_pixels, tap_bytes(first_tap + tap) + k * Pixels::step_bytes);
      const u64 w = moved(first_weights, tap * kBlockFilters * kRowBytes + k * Weights::step_bytes);
#pragma unroll
      for (int m = 0; m < P::m_tiles; ++m) {
        wgmma(sums[m], moved(P::pixels_on_m ? x : w, m * kMatrixBytes), P::pixels_on_m ? w : x,
              accumulate || tap + k > 0);
      }
    }
  }
  commit_products();
}

__device__ __forceinline__ void wait_for_sums(Sums& sums) {
  wait_for_products<0>();
#pragma unroll
  for (int m = 0; m < P::m_tiles; ++m) pin(sums[m]);
}

template <class Visit>
__device__ __forceinline__ void for_each_sum(Visit visit) {
#pragma unroll
  for (int i = 0; i < P::m_tiles * P::n / 2; ++i) visit(i / (P::n / 2), i % (P::n / 2));
}

// A consumer's place in the two rings. A stage is released a step late, so that the tensor cores always have work.
class Reader {
 public:
  __device__ __forceinline__ explicit Reader(const Consumer& consumer)
      : consumer_(consumer), pixels_(consumer.shared), weights_(consumer.shared) {}

  __device__ __forceinline__ void skip(const Work& work) {
    pixels_.advance(work.end_load - work.first_load);
    weights_.advance((work.end_load - work.first_load) * kStepsPerLoad);
  }

  // `all_issued` is called when only the last step is still running.
  template <class Callback>
  __device__ __forceinline__ void multiply_tile(Sums& sums, const Work& work, Callback all_issued) {
    if constexpr (P::resident_weights) weights_.rewind();
    const u32 steps = (work.end_load - work.first_load) * kStepsPerLoad;
    const auto clear = [&] { for_each_sum([&](int m, int i) { sums[m][i] = 0; }); };
    if ((kPhases > 1 || P::depth_varies) && steps == 0) {  // a phase may have no taps, and a share no channels
      all_issued();
      clear();
      return wait_for_sums(sums);  // keeps the zeros in this branch; hoisted, they would need registers of their own
    }
    if constexpr (P::promotion_steps == 0) {
      issue(sums, 0, steps);
      all_issued();
      wait_for_sums(sums);
    } else {
      // wgmma sums 8-bit floats in only about 14 bits, so short runs of them are added up in f32.
      clear();
#pragma unroll 1
      for (u32 first = 0; first < steps; first += P::promotion_steps) {
        Sums run;
        issue(run, first, min(first + P::promotion_steps, steps));
        wait_for_sums(run);
        for_each_sum([&](int m, int i) { sums[m][i] += run[m][i]; });
      }
      all_issued();
    }
    release(true);
  }

 private:
  __device__ __forceinline__ void issue(Sums& sums, u32 first, u32 end) {
    const u32 pixel_part = P::split_pixels ? consumer_.index * kSecondConsumerBytes : 0;
    const u32 weight_part = P::split_filters ? consumer_.index * kConsumerFilters * kRowBytes : 0;
    // The first product ignores the sums, but an older ptxas serialises wgmma unless they have been written.
    if constexpr (P::clear_sums) for_each_sum([&](int m, int i) { sums[m][i] = 0; });
    u32 tap = first % kStepsPerLoad;
    __builtin_assume(first < end);
#pragma unroll 1
    for (u32 step = first; step < end; ++step) {
      if (tap == 0) pixels_.wait_until_full();
      weights_.wait_until_full();
      if constexpr (P::copied) fence_async_proxy();
      multiply_step(sums, pixels_.data() + pixel_part, weights_.data() + weight_part, tap, step > first);
      wait_for_products<1>();
      if (step > 0) release(tap == 0);
      last_weights_ = weights_.stage();
      weights_.advance();
      if (kStepsPerLoad == 1 || ++tap == kStepsPerLoad) {
        tap = 0;
        last_pixels_ = pixels_.stage();
        pixels_.advance();
      }
    }
  }

  __device__ __forceinline__ void release(bool pixels_too) const {
    weights_.release(last_weights_, consumer_.thread % 32);
    if (pixels_too) pixels_.release(last_pixels_, consumer_.thread % 32);
  }

  Consumer consumer_;
  PixelRing pixels_;
  WeightRing weights_;
  u32 last_pixels_ = 0, last_weights_ = 0;
};
