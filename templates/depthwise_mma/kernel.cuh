#pragma once

#include "common/epilogue.cuh"
#include "common/patch_copy.cuh"
#include "common/prologue.cuh"
#include "depthwise_mma/quads.cuh"

// Shared memory holds the input patch, the finished outputs and the weights.
struct QuadTile {
  static constexpr int rows = P::tile_rows, columns = P::tile_columns, warps = P::pixel_warps;
  static constexpr int filter_height = P::filter_height, filter_width = P::filter_width;
  static constexpr bool reverses_taps = P::transposed;
  static constexpr int pixel_bytes = 2 * P::block_channels | 16, row_bytes = P::patch_row_pixels * pixel_bytes;
};

// A block takes a rectangle of pixels and `block_channels` channels. `pixel_warps` warps share each eight of those.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  prefetch_inputs(tensors);
  constexpr u32 kChannelBlocks = P::channels / P::block_channels, kVectors = P::block_channels / 8;
  constexpr u32 kThreads = 32 * kVectors * P::pixel_warps, kOutputs = P::tile_rows * P::tile_columns;
  constexpr int kPatchBytes = P::patch_height * QuadTile::row_bytes;
  constexpr int kWeightsOffset = kPatchBytes + kOutputs * QuadTile::pixel_bytes;
  static_assert(kWeightsOffset + 16 * kVectors * kTaps <= P::shared_bytes && P::weight_group_stride == kTaps);
  const int first_channel = blockIdx.x % kChannelBlocks * P::block_channels;
  const Place origin =
      tile_origin<P::tile_rows, P::tile_columns>(in_walking_order(blockIdx.x, gridDim.x) / kChannelBlocks);
  const u32 warp = threadIdx.x / 32, warp_vector = warp % kVectors;
  const auto pixel_of = [&](u32 output) {
    return output_pixel(
        {origin.image, 0, origin.y + Quads<QuadTile>::row_of(output), origin.x + Quads<QuadTile>::column_of(output)});
  };
  const auto offset_of = [&](Index pixel, u32 vector) {
    return pixel * OutputLayout::cell() + first_channel + 8 * vector;
  };
  const auto staged = [&](u32 output, u32 vector) {
    return shared + kPatchBytes + output * QuadTile::pixel_bytes + 16 * vector;
  };

  // 1. Copy the patch and the weights.
  wait_for_inputs();
  copy_patch<P::block_channels, kThreads, P::patch_row_pixels>(
      tensors.input, window_corner(origin), first_channel, threadIdx.x,
      [&](u32 pixel, u32 channel) { return shared + pixel * QuadTile::pixel_bytes + 2 * channel; });
  for (u32 i = threadIdx.x; i < kVectors * kTaps; i += kThreads)
    copy_or_zero<16>(shared + kWeightsOffset + 16 * i, tensors.weights + Index(first_channel) * kTaps + 8 * i, true);
  Several<Terms, 8> terms;
#pragma unroll
  for (int c = 0; c < 8; ++c) terms.at[c] = load_terms(tensors, first_channel + 8 * warp_vector + c, 0).widened();
  finish_copies();
  __syncthreads();

  // 2. Multiply.
  const QuadFilter<QuadTile> filter(warp / kVectors, shared + kWeightsOffset + 16 * kTaps * warp_vector);
  const auto stage = [&](u32 output, const Floats<8>& sums, bool is_own) {
    Outs<8> residual = {};
    if (P::has_residual && pixel_of(output) >= 0)
      residual = load_global<16>(tensors.residual + residual_offset(offset_of(pixel_of(output), warp_vector)));
    const Outs<8> values = finish<8>(sums, terms, residual);
    if (is_own) store_shared(staged(output, warp_vector), values);
  };
  const Address patch = shared + 16 * warp_vector;
  if (!filter.multiply(patch, stage)) filter.multiply_without_zeros(patch, stage);
  __syncthreads();

  // 3. Store, with each pixel's channels side by side.
  const u32 vector = threadIdx.x % kVectors;
#pragma unroll 4
  for (u32 output = threadIdx.x / kVectors; output < kOutputs; output += kThreads / kVectors) {
    const Packed<16> values = load_shared<16>(staged(output, vector));
    if (pixel_of(output) >= 0) store_global(tensors.output + offset_of(pixel_of(output), vector), values);
  }
}
