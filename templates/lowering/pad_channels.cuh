#pragma once

#include "common/geometry.cuh"
#include "common/prologue.cuh"
#include "ptx/memory.cuh"

// Copies [kRows][group channels] to [kRows][padded_channels], adding zeros. `block` counts from the tensor's first.
template <u64 kRows>
__device__ __forceinline__ void pad_rows(const Half* from, Half* to, u32 block) {
  constexpr u32 kPerRow = P::padded_channels / P::vector;
  Halves<P::vector> values[P::vectors_per_thread] = {};
  const u64 first = u64(block) * blockDim.x * P::vectors_per_thread + threadIdx.x;
#pragma unroll
  for (int v = 0; v < P::vectors_per_thread; ++v) {
    const u64 vector = first + v * blockDim.x;
    const u32 channel = vector % kPerRow * P::vector;
    const Half* row = from + vector / kPerRow * kGroupChannels + channel;
#pragma unroll
    for (int i = 0; i < P::vector; ++i) {
      if (vector < kRows * kPerRow && channel + i < kGroupChannels) values[v].words[i / 2] |= u32(row[i]) << i % 2 * 16;
    }
  }
#pragma unroll
  for (int v = 0; v < P::vectors_per_thread; ++v) {
    const u64 vector = first + v * blockDim.x;
    if (vector < kRows * kPerRow) store_global<P::vector>(to + vector * P::vector, values[v]);
  }
}

// Gives the input and the weights a channel count that wide loads and TMA can address.
__device__ __forceinline__ void run(const Tensors& tensors, Address) {
  prefetch_inputs(tensors);
  wait_for_inputs();
  if (blockIdx.x < P::weight_blocks) {
    pad_rows<u64(P::filters) * kTaps>(tensors.weights, tensors.padded_weights, blockIdx.x);
  } else {
    pad_rows<u64(P::batch) * P::height * P::width * P::groups>(tensors.input, tensors.padded_input,
                                                               blockIdx.x - P::weight_blocks);
  }
}
