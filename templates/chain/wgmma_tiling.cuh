#pragma once

#include "hopper/ring.cuh"
#include "ptx/tma_box.cuh"

// Everything moves in panels of 64 rows by 64 channels. A row is a pixel or a filter.
inline constexpr int kRowBytes = 64 * kElementBytes, kPanelBytes = 64 * kRowBytes;

// One wgmma is 32 bytes deep.
__host__ __device__ constexpr int steps_for(int channels) {
  return ceil_div(smaller(channels, 64) * kElementBytes, 32);
}

// The first layer's filters are taken in chunks of 64. For each chunk, a panel of weights meets each panel of the
// input at each tap, and then each panel of a shortcut's input. The chunk's outputs are 64 of the second layer's depth.
inline constexpr int kChunks = ceil_div(Layer0::filters, 64);
inline constexpr int kInputPanels = ceil_div(Layer0::channels, 64);
inline constexpr int kShortcutPanels = ceil_div(P::shortcut_channels, 64);
inline constexpr int kFilterTaps = Layer0::filter_height * Layer0::filter_width;
inline constexpr int kSecondPanels = ceil_div(Layer1::filters, 64);

using WeightRing = Ring<P::weight_stages, kPanelBytes, 0, P::barrier_offset, false, !P::resident_weights>;

// A consumer's tile is 64 pixels: a run of them if the first layer is pointwise, and otherwise a square. In each round,
// a block takes a tile for each of its consumers.
__device__ __forceinline__ u32 rounds_of_block() { return (P::rounds - blockIdx.x + gridDim.x - 1) / gridDim.x; }

// The first pixel of a consumer's tile in one of the block's rounds. Past the last tile, TMA reads zeros and writes
// nothing.
__device__ __forceinline__ Box tile_box(u32 round, int consumer, int channel) {
  const u32 tile = in_walking_order(blockIdx.x + round * gridDim.x, P::rounds) * P::consumers + consumer;
  const u32 across = ceil_div(P::out_width, P::tile_width),
            in_image = across * ceil_div(P::out_height, 64 / P::tile_width);
  return {channel, int(tile % across * P::tile_width), int(tile % in_image / across * (64 / P::tile_width)),
          int(tile / in_image)};
}

// The producer loads the weights in the order in which every consumer uses them. They are constants, so it does not
// wait for the previous kernel.
//
// wgmma gives a thread two neighbouring columns of each 8, and takes four neighbouring bytes from it. So in 8 bits, the
// map brings each 16 filters in the order 0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15.
__device__ __forceinline__ void load_weights(const Tensors& tensors, Address shared) {
  WeightRing ring(shared);
  const auto load = [&](const TensorMap* map, Box box) {
    ring.wait_until_empty();
    arrive_expecting(ring.full(), kPanelBytes);
    if constexpr (kElementBytes == 1) {
      load_box_5d(ring.data(), map, ring.full(), box.x + box.z * Layer0::channels, box.y / 16);
    } else {
      load_box<false>(ring.data(), map, ring.full(), box);
    }
    ring.advance();
  };
#pragma unroll 1
  for (u32 step = 0; step < (P::resident_weights ? 1 : rounds_of_block()) * kChunks; ++step) {
    const int filter = step % kChunks * 64;
#pragma unroll 1
    for (int i = 0; i < kFilterTaps * kInputPanels; ++i)
      load(tensors.weight_map0, {i % kInputPanels * 64, filter, i / kInputPanels, 0});
    for (int i = 0; i < kShortcutPanels; ++i) load(tensors.shortcut_weight_map, {64 * i, filter, 0, 0});
    for (int i = 0; i < kSecondPanels; ++i) load(tensors.weight_map1, {filter, 64 * i, 0, 0});
  }
}
