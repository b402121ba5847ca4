#pragma once

#include "chain/wgmma_tiling.cuh"

// Each consumer has these two rings to itself. Its first thread fills them, so they need no barrier to say "empty".
inline constexpr int kInputStageBytes = (kInputPanels + kShortcutPanels) * P::patch_bytes;
inline constexpr int kConsumerBytes = P::input_stages * kInputStageBytes + P::slots * kPanelBytes;

__device__ __forceinline__ Address consumer_data(Address shared, int consumer) {
  return shared + P::weight_stages * kPanelBytes + consumer * kConsumerBytes;
}

__device__ __forceinline__ Address consumer_barriers(Address shared, int consumer) {
  return shared + P::barrier_offset + 16 * P::weight_stages + 8 * consumer * (P::input_stages + P::slots);
}

// All of a tile's input, which every chunk reads.
class InputRing {
 public:
  __device__ __forceinline__ InputRing(const Tensors& tensors, Address shared, int consumer)
      : tensors_(tensors),
        consumer_(consumer),
        data_(consumer_data(shared, consumer)),
        barriers_(consumer_barriers(shared, consumer)) {}

  __device__ __forceinline__ void request(u32 round) const {
    if (round >= rounds_of_block()) return;
    const Box first = tile_box(round, consumer_, 0);
    arrive_expecting(barrier(round), (kInputPanels + kShortcutPanels) * P::patch_height * P::patch_width * kRowBytes);
#pragma unroll 1
    for (int i = 0; i < kInputPanels + kShortcutPanels; ++i) {
      const bool is_own = i < kInputPanels;
      load_box<false>(
          stage(round) + i * P::patch_bytes, is_own ? tensors_.input_map : tensors_.shortcut_map, barrier(round),
          {64 * (is_own ? i : i - kInputPanels), first.y - Layer0::pad_left, first.z - Layer0::pad_top, first.w});
    }
  }

  __device__ __forceinline__ Address wait(u32 round) const {
    wait_for_phase(barrier(round), round / P::input_stages % 2);
    return stage(round);
  }

 private:
  __device__ __forceinline__ Address stage(u32 round) const {
    return data_ + round % P::input_stages * kInputStageBytes;
  }
  __device__ __forceinline__ Address barrier(u32 round) const { return barriers_ + 8 * (round % P::input_stages); }

  const Tensors& tensors_;
  int consumer_;
  Address data_, barriers_;
};

// The first layer's panels pass through shared memory only if they are stored or have a residual.
inline constexpr int kFirstSlots = P::keeps_first || Layer0::has_residual ? kChunks : 0;

// Slots for the panels of outputs, which are numbered through all rounds. A residual arrives in a slot, the outputs
// replace it, and they leave from there.
class SlotRing {
 public:
  __device__ __forceinline__ SlotRing(const Tensors& tensors, Address shared, int consumer)
      : tensors_(tensors),
        consumer_(consumer),
        data_(consumer_data(shared, consumer) + P::input_stages * kInputStageBytes),
        barriers_(consumer_barriers(shared, consumer) + 8 * P::input_stages) {}

  // The slot must be free.
  __device__ __forceinline__ void request(u32 number) const {
    if (number >= rounds_of_block() * kPerTile) return;
    const bool has_residual = is_first(number) ? Layer0::has_residual : Layer1::has_residual;
    if (!has_residual) return arrive(barrier(number));
    arrive_expecting(barrier(number), kPanelBytes);
    load_box<false>(slot(number), is_first(number) ? tensors_.residual_map0 : tensors_.residual_map1, barrier(number),
                    box(number));
  }

  __device__ __forceinline__ Address wait(u32 number) const {
    wait_for_phase(barrier(number), number / P::slots % 2);
    return slot(number);
  }

  // Stores the panel if it is to be kept. By then the one before it has left, so that one's slot is used again.
  __device__ __forceinline__ void send(u32 number) const {
    if (P::keeps_first || !is_first(number))
      store_box(is_first(number) ? tensors_.output_map0 : tensors_.output_map1, slot(number), box(number));
    commit_stores();
    wait_for_stores<1>();
    request(number + P::slots - 1);
  }

 private:
  static constexpr u32 kPerTile = kFirstSlots + kSecondPanels;

  __device__ __forceinline__ static bool is_first(u32 number) { return int(number % kPerTile) < kFirstSlots; }
  __device__ __forceinline__ Box box(u32 number) const {
    return tile_box(number / kPerTile, consumer_, 64 * (number % kPerTile - (is_first(number) ? 0 : kFirstSlots)));
  }
  __device__ __forceinline__ Address slot(u32 number) const { return data_ + number % P::slots * kPanelBytes; }
  __device__ __forceinline__ Address barrier(u32 number) const { return barriers_ + 8 * (number % P::slots); }

  const Tensors& tensors_;
  int consumer_;
  Address data_, barriers_;
};
