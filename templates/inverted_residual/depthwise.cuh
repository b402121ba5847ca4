#pragma once

#include "inverted_residual/tiling.cuh"

// A chunk's depthwise outputs go to shared memory, one pixel after another. For a mean, several slots of threads each
// leave their totals there too. The extra 16 bytes spread a column over the banks.
inline constexpr int kResultBytes = kElementBytes * P::chunk_channels + 16;

__device__ __forceinline__ Address result_of(Address shared, u32 output, u32 channel) {
  return shared + P::result_offset + output * kResultBytes + kElementBytes * channel;
}

__device__ __forceinline__ Address total_of(Address shared, u32 slot, u32 channel) {
  return shared + P::totals_offset + 4 * (slot * P::chunk_channels + channel);
}

__device__ __forceinline__ void request_depthwise(const Tensors& tensors, Address shared, int chunk) {
  const Address stage = stage_of(shared, chunk);
  const int first = chunk * P::chunk_channels;
  copy_rows<1, P::chunk_channels * kFilterTaps / 8>(
      tensors.depthwise_weights, [&](u32) { return stage + P::depthwise_weights_offset; },
      [&](u32, u32 vector) {
        const u32 offset = first * kFilterTaps + 8 * vector;
        return Source<u32>{kElementBytes * offset, is_channel(offset / kFilterTaps)};
      });
  copy_terms<Depthwise>(stage + P::depthwise_terms_offset, tensors.depthwise_bias, first);
}
