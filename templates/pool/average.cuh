#pragma once

#include "common/prologue.cuh"
#include "common/values.cuh"
#include "ptx/memory.cuh"

// input [batch][height][width][channels] to output [batch][channels], summed in f32. threadIdx.x picks `vector`
// channels, and threadIdx.y every `adders`-th cell of the image.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  constexpr int kCells = P::height * P::width;
  constexpr int kImageBlocks = ceil_div(P::channels, P::columns * P::vector);
  const Index image = blockIdx.x / kImageBlocks;
  const int channel = (blockIdx.x % kImageBlocks * P::columns + threadIdx.x) * P::vector;
  const bool exists = channel < P::channels;
  wait_for_inputs();

  Floats<P::vector> sums = {};
#pragma unroll 4
  for (int round = 0; round < ceil_div(kCells, P::adders); ++round) {
    const int cell = round * P::adders + threadIdx.y;
    Packed<P::vector* kElementBytes> bits = {};
    if (exists && cell < kCells) {
      bits = load_global<P::vector * kElementBytes>(tensors.input + (image * kCells + cell) * P::channels + channel);
    }
    const Floats<P::vector> values = unpack<P::format, P::vector>(bits);
#pragma unroll
    for (int i = 0; i < P::vector; ++i) sums.at[i] += values.at[i];
  }

  // [vector][adders][columns]
  float* shares = static_cast<float*>(__cvta_shared_to_generic(shared)) + threadIdx.x;
#pragma unroll
  for (int i = 0; i < P::vector; ++i) shares[(i * P::adders + threadIdx.y) * P::columns] = sums.at[i];
  __syncthreads();
  if (threadIdx.y > 0 || !exists) return;
#pragma unroll
  for (int i = 0; i < P::vector; ++i) {
#pragma unroll
    for (int other = 1; other < P::adders; ++other) sums.at[i] += shares[(i * P::adders + other) * P::columns];
    sums.at[i] *= 1.0f / kCells;
  }
  store_global(tensors.output + image * P::channels + channel, pack<false>(sums));
}
