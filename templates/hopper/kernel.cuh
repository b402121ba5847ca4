#pragma once

#include "common/prologue.cuh"
#include "hopper/consumer.cuh"
#include "hopper/schedule.cuh"
#include "ptx/async_copy.cuh"
#include "ptx/wgmma.cuh"

// While the previous kernel ends, asks L2 for the first stages of a tensor that `prefetch_inputs` leaves alone. Blocks
// that want the same stage take turns at asking.
template <bool kFeedsPixels, bool kFeedsWeights>
__device__ __forceinline__ void prefetch_first_stages(const PixelFeed& pixels, const WeightFeed& weights,
                                                      const Work& work) {
  if (blockIdx.x >= P::prefetching_blocks) return;
  const u32 down = first_unit() / kUnitsAcross, across = first_unit() % kUnitsAcross;
#pragma unroll
  for (u32 stage = 0; stage < 2; ++stage) {
    const u32 load = share_start(0) + stage, weight_load = share_start(0) + stage / kStepsPerLoad;
    if (kFeedsPixels && P::prefetch_input_bytes == 0 && stage % kUnitsAcross == across && load < share_start(1)) {
      pixels.prefetch(slice_of(load));
    }
    if (kFeedsWeights && P::prefetch_weight_bytes == 0 && stage % kUnitsDown == down && weight_load < share_start(1)) {
      const Slice slice = slice_of(weight_load);
      weights.prefetch(work.first_filter, {slice.tap + int(stage % kStepsPerLoad), slice.channel});
    }
  }
}

// Keeps one ring or both full.
template <bool kFeedsPixels, bool kFeedsWeights>
__device__ __forceinline__ void produce(const Tensors& tensors, Address shared, u32 thread) {
  PixelRing pixels(shared);
  WeightRing weights(shared);
  PixelFeed pixel_feed(tensors, thread);
  WeightFeed weight_feed(tensors, thread);
  u32 unit = first_unit();
  Work work = work_of(unit);
  if constexpr (kFeedsPixels) pixel_feed.aim(work);
  if constexpr (P::dependent_launch) prefetch_first_stages<kFeedsPixels, kFeedsWeights>(pixel_feed, weight_feed, work);
  wait_for_inputs();

  while (true) {
#pragma unroll 1
    for (u32 load = share_start(0); load < share_start(1); ++load) {
      const Slice slice = slice_of(load);
      if constexpr (kFeedsPixels) {
        pixels.wait_until_empty();
        pixel_feed.load(pixels.data(), pixels.full(), slice);
        pixels.advance();
      }
      const int steps = kFeedsWeights && (!P::resident_weights || unit == first_unit()) ? kStepsPerLoad : 0;
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        weights.wait_until_empty();
        weight_feed.load(weights.data(), weights.full(), work.first_filter, {slice.tap + step, slice.channel});
        weights.advance();
      }
    }
    unit += unit_stride();
    if (P::one_tile_each || unit >= kUnits || (P::resident_weights && !kFeedsPixels)) return;
    work = work_of(unit);
    if constexpr (kFeedsPixels) pixel_feed.aim(work);
  }
}

// Issues the multiplies for one stage of weights.
__device__ __forceinline__ void multiply_step(Sums& sums, Address pixels, Address weights, int first_tap,
                                              bool accumulate) {
  const u64 first_pixels = describe_matrix(pixels, 16, kPixelGroupBytes, kRowBytes);
  const u64 first_weights = describe_matrix(weights, 16, 8 * kRowBytes, kRowBytes);
  constexpr int kMatrixBytes = P::pixels_on_m ? 8 * kPixelGroupBytes : 64 * kRowBytes;
  begin_products();
#pragma unroll
  for (int tap = 0; tap < P::taps_per_step; ++tap) {
#pragma unroll
    for (int k = 0; k < ceil_div(smaller(kGroupChannels, P::stage_channels), 16); ++k) {
      const u64 x = moved(first_pixels, tap_bytes(first_tap + tap) + 32 * k);
      const u64 w = moved(first_weights, tap * kBlockFilters * kRowBytes + 32 * k);
#pragma unroll
      for (int m = 0; m < P::m_tiles; ++m) {
        wgmma(sums[m], moved(P::pixels_on_m ? x : w, m * kMatrixBytes), P::pixels_on_m ? w : x,
              accumulate || tap + k > 0);
      }
    }
  }
  commit_products();
}

// Multiplies one tile. A stage is released a step late, so that the tensor cores always have work queued.
// `all_issued` is called when only the last step is still running.
template <class Callback>
__device__ __forceinline__ void multiply_tile(Sums& sums, PixelRing& pixels, WeightRing& weights,
                                              const Consumer& consumer, Callback all_issued) {
  const u32 pixel_part = P::split_pixels ? consumer.index * kSecondConsumerBytes : 0;
  const u32 weight_part = P::split_filters ? consumer.index * kConsumerFilters * kRowBytes : 0;
  u32 last_pixels = 0, last_weights = 0;
  const auto release = [&](bool pixels_too) {
    weights.release(last_weights, consumer.thread % 32);
    if (pixels_too) pixels.release(last_pixels, consumer.thread % 32);
  };
  if constexpr (P::resident_weights) weights.rewind();
#pragma unroll 1
  for (u32 load = share_start(0); load < share_start(1); ++load) {
    pixels.wait_until_full();
#pragma unroll 1
    for (u32 step = 0; step < kStepsPerLoad; ++step) {
      const bool first = step == 0 && load == share_start(0);
      weights.wait_until_full();
      if constexpr (P::copied) fence_async_proxy();
      multiply_step(sums, pixels.data() + pixel_part, weights.data() + weight_part, step, !first);
      wait_for_products<1>();
      if (!first) release(step == 0);
      last_weights = weights.stage();
      weights.advance();
    }
    last_pixels = pixels.stage();
    pixels.advance();
  }
  all_issued();
  wait_for_products<0>();
  release(true);
#pragma unroll
  for (int m = 0; m < P::m_tiles; ++m) pin(sums[m]);
}

// In ping-pong the consumers take alternate tiles, and one multiplies while the other writes its outputs.
__device__ __forceinline__ void consume(const Tensors& tensors, const Consumer& consumer, Output& output) {
  PixelRing pixels(consumer.shared);
  WeightRing weights(consumer.shared);
  const auto turn_barrier = [](int index) { return 3 + index; };
  u32 unit = first_unit();
  const auto skip_others_tile = [&] {
    pixels.advance<kLoads>();
    weights.advance<kLoads * kStepsPerLoad>();
    unit += unit_stride();
  };
  if (P::pingpong && consumer.index == 1) {
    named_arrive(turn_barrier(0), 256);
    skip_others_tile();
  }
  wait_for_inputs();
#pragma unroll 1
  for (; unit < kUnits; unit += unit_stride()) {
    const Work work = work_of(unit);
    const int first_filter = work.first_filter + (P::split_filters ? consumer.index * kConsumerFilters : 0);
    const BiasTable biases(tensors, consumer, first_filter);
    Sums sums;
    if constexpr (P::pingpong) named_sync(turn_barrier(consumer.index), 256);
    multiply_tile(sums, pixels, weights, consumer, [&] {
      if (P::pingpong && unit + unit_stride() < kUnits) named_arrive(turn_barrier(1 - consumer.index), 256);
    });
    biases.publish();
    output.write(sums, biases, OutputRows(work.pixel_tile, P::split_pixels ? consumer.index : 0), first_filter);
    if constexpr (P::pingpong) skip_others_tile();
    if constexpr (P::one_tile_each) break;
  }
  output.finish();
}

__device__ __forceinline__ void sync_barriers() {
  publish_barriers();
  if constexpr (P::cluster > 1) cluster_sync();
  named_sync(0, 128 * P::consumers + P::producer_threads);
}

// A persistent, warp-specialised implicit GEMM: consumer warpgroups, then the producer's warps.
// The headers before this one supply the pixel tile, the two feeds and the output.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  prefetch_inputs(tensors);
  // The shuffle tells the compiler that the value is the same across the warp.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const int warpgroup = warp / 4;
  const u32 thread = threadIdx.x % 128;
  constexpr bool kMulticast = P::multicast_pixels || P::multicast_weights;
  if (warpgroup == P::consumers) {
    constexpr int kReadingWarps = P::pingpong ? 4 : 4 * P::consumers;
    if (warp % 4 == 0 && elect_one()) PixelRing(shared).init(P::copied ? 128 : 1, kReadingWarps);
    if (warp % 4 == 1 && elect_one()) WeightRing(shared).init(P::copied ? 128 : 1, kReadingWarps);
    sync_barriers();
    if constexpr (P::producer_registers > 0) release_registers<P::producer_registers>();
    if constexpr (P::copied) {
      produce<true, true>(tensors, shared, thread);
      finish_copies();
    } else {
      if (warp % 4 == 0 && elect_one()) produce<true, false>(tensors, shared, thread);
      if (warp % 4 == 1 && elect_one()) produce<false, true>(tensors, shared, thread);
      __syncwarp();
    }
    if constexpr (kMulticast || (P::split_k > 1 && P::output_over_rings)) cluster_sync();
  } else {
    const Consumer consumer{warpgroup, thread, shared};
    Output output(tensors, consumer);
    sync_barriers();
    if constexpr (P::producer_registers > 0) claim_registers<P::consumer_registers>();
    consume(tensors, consumer, output);
    // A block must not leave while the other still releases stages in it.
    if constexpr (kMulticast) cluster_sync();
  }
}
