#pragma once

#include "hopper/multiply.cuh"
#include "hopper/producer.cuh"
#include "ptx/async_copy.cuh"

// In ping-pong the consumers take alternate tiles, and one multiplies while the other writes its outputs.
__device__ __forceinline__ void consume(const Tensors& tensors, const Consumer& consumer, Output& output) {
  Reader reader(consumer);
  const PixelCount pixels = pixels_of(tensors);
  const TileCount units = units_in(pixels);
  u32 unit = first_unit();
  // The second consumer gives the first its turn, and starts one tile later.
  if (P::pingpong && consumer.index == 1) {
    turn_barrier(0).arrive();
    reader.skip(work_of(unit, pixels));
    unit += unit_stride();
  }
  wait_for_inputs();
#pragma unroll 1
  for (; unit < units.count; unit += unit_stride()) {
    // 1. Find the tile, and request what its epilogue reads.
    const Work work = work_of(unit, pixels);
    const Destination to{OutputRows(work, P::split_pixels ? consumer.index : 0), work.group,
                         work.first_filter + (P::split_filters ? consumer.index * kConsumerFilters : 0), work.share,
                         P::split_pixels ? 2 * work.pixel_tile + consumer.index : work.pixel_tile};
    const TermTable terms(tensors, consumer, to);
    output.begin(to);
    // 2. Multiply, stage by stage as the producer fills the rings.
    Sums sums;
    if constexpr (P::pingpong) turn_barrier(consumer.index).sync();
    reader.multiply_tile(sums, work, [&] {
      if (P::pingpong && unit + unit_stride() < units.count) turn_barrier(1 - consumer.index).arrive();
    });
    // 3. Apply the epilogue and store.
    terms.publish();
    output.write(sums, terms, to);
    if constexpr (P::one_tile_each) break;
    if constexpr (P::pingpong) {
      unit += unit_stride();
      reader.skip(work_of(unit, pixels));
    }
  }
  output.finish();
}

__device__ __forceinline__ void sync_barriers() {
  publish_barriers();
  if constexpr (P::cluster > 1) cluster_sync();
  start_barrier().sync();
}

// A persistent, warp-specialised implicit GEMM: consumer warpgroups, one for a prologue if there is one, then the
// producer's warps. The headers before this one supply the pixel tile, the feeds, the prologue and the output.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  prefetch_inputs(tensors);
  // The shuffle tells the compiler that the value is the same across the warp.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const int warpgroup = warp / 4;
  const u32 thread = threadIdx.x % kWarpgroupThreads;
  // Without releases to wait for, only a sync tells a block that what it multicast has arrived.
  constexpr bool kSyncsAtEnd = P::multicast_pixels && !P::pixels_refilled;
  if (warpgroup == P::consumers + P::has_prologue) {
    // The producer sets up both rings, gives its spare registers to the consumers, and loads every stage.
    constexpr int kReadingWarps = P::pingpong ? 4 : 4 * P::consumers;
    constexpr int kPixelFillers = P::copied ? kWarpgroupThreads : P::has_prologue ? 4 : 1;
    if (warp % 4 == 0 && elect_one()) {
      PixelRing(shared).init(kPixelFillers, kReadingWarps);
      if constexpr (P::has_prologue) PixelRing(shared + P::landing_shift).init(1, 1);
    }
    if (warp % 4 == 1 && elect_one()) WeightRing(shared).init(P::copied ? kWarpgroupThreads : 1, kReadingWarps);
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
    if constexpr (kSyncsAtEnd || (P::split_k > 1 && P::output_over_rings)) cluster_sync();
  } else if (P::has_prologue && warpgroup == P::consumers) {
    sync_barriers();
    if constexpr (P::producer_registers > 0 && P::has_prologue) release_registers<P::prologue_registers>();
    apply_prologue(tensors, shared, thread);
  } else {
    const Consumer consumer{warpgroup, thread, shared};
    Output output(tensors, consumer);
    sync_barriers();
    if constexpr (P::producer_registers > 0) claim_registers<P::consumer_registers>();
    consume(tensors, consumer, output);
    if constexpr (kSyncsAtEnd) cluster_sync();
  }
}
