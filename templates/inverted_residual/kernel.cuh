#pragma once

#include "common/prologue.cuh"
#include "inverted_residual/depthwise.cuh"

// A depthwise layer with the pointwise layers around it, so that the wide tensors between them stay in shared memory.
// The headers before this one supply Patch, which is the depthwise layer's input, `convolve_chunk` and Output.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  const BlockTile tile;
  const Patch patch(tensors, shared, tile);
  Output output(tensors, shared, tile);
  const auto request_constants = [&](int chunk) {
    patch.request_constants(chunk);
    request_depthwise(tensors, shared, chunk);
    output.request_constants(chunk);
  };
  request_constants(tile.first_chunk);
  wait_for_inputs();
  patch.request_input(tile.first_chunk, true);
  finish_copies();
  __syncthreads();
#pragma unroll 1
  for (int chunk = tile.first_chunk; chunk < tile.end_chunk; ++chunk) {
    // 1. Expand. After the sync, no thread reads the other stage, so the next chunk can arrive there.
    patch.compute(chunk);
    __syncthreads();
    if (chunk + 1 < tile.end_chunk) {
      request_constants(chunk + 1);
      patch.request_input(chunk + 1, false);
    }
    // 2. Convolve each channel.
    convolve_chunk(shared, chunk, patch.data(chunk), tile);
    finish_copies();
    __syncthreads();
    // 3. Project, or store.
    output.add_chunk(chunk);
  }
  output.finish();
}
