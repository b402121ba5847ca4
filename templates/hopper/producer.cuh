#pragma once

#include "common/prologue.cuh"
#include "hopper/schedule.cuh"

// While the previous kernel ends, asks L2 for the first stages of a tensor that `prefetch_inputs` leaves alone. Blocks
// that want the same stage take turns at asking.
template <bool kFeedsPixels, bool kFeedsWeights>
__device__ __forceinline__ void prefetch_first_stages(const PixelFeed& pixels, const WeightFeed& weights,
                                                      const Work& work) {
  if (blockIdx.x >= P::prefetching_blocks) return;
  const u32 all_down = units_down({P::pixels}).count;
  const u32 down = first_unit() / units_across() % all_down, across = first_unit() % units_across();
#pragma unroll
  for (u32 stage = 0; stage < 2; ++stage) {
    const u32 load = work.first_load + stage, weight_load = work.first_load + stage / kStepsPerLoad;
    if (kFeedsPixels && P::prefetch_input_bytes == 0 && stage % units_across() == across && load < work.end_load) {
      pixels.prefetch(slice_of(work, load));
    }
    if (kFeedsWeights && P::prefetch_weight_bytes == 0 && stage % all_down == down && weight_load < work.end_load) {
      const Slice slice = slice_of(work, weight_load);
      weights.prefetch({slice.tap + stage % kStepsPerLoad, slice.channel});
    }
  }
}

// Asks L2 for pixels `lookahead` loads before the ring has room for them. Where DRAM and the tensor cores are both
// busy, the ring alone is too short to hide DRAM's latency. Blocks that want the same pixels take turns at asking.
class Lookahead : PixelCount {
 public:
  __device__ __forceinline__ Lookahead(const Tensors& tensors, u32 thread)
      : PixelCount(pixels_of(tensors)), feed_(tensors, thread) {
    aim();
  }

  // Follows each load. Nothing is asked for until the ring is full, so that the first loads come first.
  __device__ __forceinline__ void advance() {
    if (++loaded_ < P::pixel_stages || unit_ >= units_in(*this).count) return;
    if ((chunk_ + unit_) % units_across() == 0) feed_.prefetch({0, int(chunk_ * P::stage_channels)});
    if (++chunk_ < channel_chunks()) return;
    chunk_ = 0;
    unit_ += unit_stride();
    aim();
  }

 private:
  static constexpr u32 kFirst = P::pixel_stages + P::lookahead;

  __device__ __forceinline__ void aim() {
    if (unit_ < units_in(*this).count) feed_.aim(work_of(unit_, *this));
  }

  PixelFeed feed_;
  u32 unit_ = first_unit() + kFirst / channel_chunks() * unit_stride(), chunk_ = kFirst % channel_chunks(), loaded_ = 0;
};

struct NoLookahead {
  __device__ __forceinline__ void advance() {}
};

// Keeps one ring or both full.
template <bool kFeedsPixels, bool kFeedsWeights>
__device__ __forceinline__ void produce(const Tensors& tensors, Address shared, u32 thread) {
  PixelRing pixels(shared);
  WeightRing weights(shared);
  PixelFeed pixel_feed(tensors, thread);
  WeightFeed weight_feed(tensors, thread);
  ShortcutFeed shortcut(tensors);
  auto lookahead = [&] {
    if constexpr (kFeedsPixels && P::lookahead > 0) {
      return Lookahead(tensors, thread);
    } else {
      return NoLookahead();
    }
  }();
  const auto begin = [&](u32 unit, PixelCount count) {
    const Work work = work_of(unit, count);
    if constexpr (kFeedsPixels) pixel_feed.aim(work);
    if constexpr (kFeedsWeights) weight_feed.aim(work);
    shortcut.aim(work);
    return work;
  };
  u32 unit = first_unit();
  Work work = begin(unit, pixels_of(tensors));
  // Constant weights fill their ring while the previous kernel still runs.
  if constexpr (kFeedsPixels || !P::constant_weights) {
    if constexpr (P::dependent_launch)
      prefetch_first_stages<kFeedsPixels, kFeedsWeights>(pixel_feed, weight_feed, work);
    wait_for_inputs();
  }

  while (true) {
#pragma unroll 1
    for (u32 load = work.first_load; load < work.end_load; ++load) {
      const Slice slice = slice_of(work, load);
      const int shortcut_chunk = kShortcutLoads > 0 ? int(load) - kTaps * channel_chunks() : -1;
      if constexpr (kFeedsPixels) {
        pixels.wait_until_empty();
        shortcut_chunk >= 0 ? shortcut.load_pixels(pixels.data(), pixels.full(), shortcut_chunk)
                            : pixel_feed.load(pixels.data(), pixels.full() + P::landing_shift, slice);
        pixels.advance();
        lookahead.advance();
      }
      const int steps = kFeedsWeights && (!P::resident_weights || unit == first_unit()) ? kStepsPerLoad : 0;
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        weights.wait_until_empty();
        shortcut_chunk >= 0 ? shortcut.load_weights(weights.data(), weights.full(), shortcut_chunk)
                            : weight_feed.load(weights.data(), weights.full(), {slice.tap + step, slice.channel});
        weights.advance();
      }
    }
    unit += unit_stride();
    if (P::one_tile_each || unit >= units_in(pixels_of(tensors)).count || (P::resident_weights && !kFeedsPixels)) break;
    work = begin(unit, pixels_of(tensors));
  }
  if constexpr (kFeedsPixels) pixels.wait_until_drained();
  if constexpr (kFeedsWeights) weights.wait_until_drained();
}
