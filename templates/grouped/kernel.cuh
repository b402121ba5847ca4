#pragma once

#include "common/epilogue.cuh"
#include "common/patch_copy.cuh"
#include "common/prologue.cuh"
#include "ptx/matrix.cuh"

// The patch is [patch_height][patch_width] pixels of `block_channels`, with 16 bytes to spare against bank conflicts.
inline constexpr int kPixelBytes = 2 * P::block_channels + 16;

// A warp makes 16 neighbouring filters, as two halves of eight. Groups of 16 or 32 channels feed both halves. Narrower
// groups feed one half each, through a block-diagonal 8 x 8 matrix of weights.
inline constexpr bool kNarrow = kGroupChannels < 16;
inline constexpr int kDepthSlices = kNarrow ? 1 : kGroupChannels / 8;

struct Weights {
  u32 at[kTaps][2][kDepthSlices];

  __device__ __forceinline__ void load(const Element* weights, u32 first_filter, u32 lane) {
    const u32 filter = lane / 4, channel = lane % 4 * 2;
    const bool on_diagonal = !kNarrow || channel / kGroupChannels == filter / kGroupChannels;
    const Element* first =
        weights + (filter_offset(first_filter + filter) + Index(channel % kGroupChannels) * WeightLayout::channel());
#pragma unroll
    for (int i = 0; i < kTaps * 2 * kDepthSlices; ++i) {
      const int slice = i % kDepthSlices, tap = i / kDepthSlices % kTaps, half = i / (kDepthSlices * kTaps);
      const Index offset = filter_offset(8 * half) + tap * WeightLayout::cell() + 8 * slice * WeightLayout::channel();
      at[tap][half][slice] = on_diagonal ? load_channel_pair(first + offset) : 0;
    }
  }

 private:
  __device__ __forceinline__ static Index filter_offset(u32 filter) {
    if constexpr (P::weight_group_stride == kGroupFilters * P::weight_row_stride)
      return Index(filter) * WeightLayout::row();
    return Index(filter / kGroupFilters) * WeightLayout::group() + Index(filter % kGroupFilters) * WeightLayout::row();
  }

  __device__ __forceinline__ static u32 load_channel_pair(const Element* from) {
    if constexpr (!P::weights_transposed && P::weight_vector > 1) return load_global<4>(from).words[0];
    return from[0] | u32(from[WeightLayout::channel()]) << 16;
  }
};

// sums[half][16 pixels x 8 filters]. `window` is this lane's row for ldmatrix at the first tap. The lane's two channels
// of the input are and-ed with `mask`.
__device__ __forceinline__ void multiply_pixels(float (&sums)[2][4], const Weights& weights, Address window, u32 mask) {
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    const Place cell = tap_cell(tap_place(tap));
    const int pixel = cell.y * P::patch_width + cell.x;
#pragma unroll
    for (int slice = 0; slice < kDepthSlices; slice += 2) {
      u32 inputs[4];
      load_matrices(inputs, window + pixel * kPixelBytes + 16 * slice);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const u32* b = weights.at[tap][half] + slice;
        if constexpr (kNarrow) {
          mma_16x8x8(sums[half], inputs[2 * half] & mask, inputs[2 * half + 1] & mask, b[0]);
        } else {
          mma_16x8(sums[half], inputs, b[0], b[1]);
        }
      }
    }
  }
}

// Groups of 2 or 4 channels share a matrix, whose zeros turn one group's NaN or infinity into NaN in the others.
inline constexpr int kGroupsInMatrix = kGroupChannels < 8 ? 8 / kGroupChannels : 1;

// Whether that may have happened anywhere in the warp. A lane's two filters are of one group, so one speaks for both.
__device__ __forceinline__ bool may_have_leaked(const float (&sums)[2][4]) {
  const float total = (sums[0][0] + sums[0][2]) + (sums[1][0] + sums[1][2]);
  return __any_sync(~0u, total != total);
}

// The same sums, one group at a time with the others' inputs zeroed. A lane's channels and filters are of one group.
__device__ __forceinline__ void multiply_groups_apart(float (&sums)[2][4], const Weights& weights, Address window,
                                                      u32 lane) {
#pragma unroll 1
  for (u32 group = 0; group < kGroupsInMatrix; ++group) {
    const bool own = lane % 4 * 2 / kGroupChannels == group;
    float group_sums[2][4] = {};
    multiply_pixels(group_sums, weights, window, own ? ~0u : 0);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (own) sums[i / 4][i % 4] = group_sums[i / 4][i % 4];
    }
  }
}

// Stores a lane's two pairs of one pixel. `offset` is the warp's first filter there.
__device__ __forceinline__ void store_pairs(Out* output, Index offset, const Outs<2> (&pairs)[2], u32 lane,
                                            bool exists) {
  if constexpr (kOutBytes == 2) {
    // Neighbouring lanes swap a pair, so that each holds four consecutive filters and a pixel gets a whole sector.
    const bool odd = lane % 2 == 1;
    const u32 low = pairs[0].words[0], high = pairs[1].words[0];
    const u32 swapped = __shfl_xor_sync(~0u, odd ? low : high, 1);
    const Packed<8> values = {{odd ? swapped : low, odd ? high : swapped}};
    if (exists) store_global(output + (offset + lane % 2 * 8 + lane % 4 / 2 * 4), values);
  } else if (exists) {
#pragma unroll
    for (int half = 0; half < 2; ++half) store_global(output + (offset + 8 * half + lane % 4 * 2), pairs[half]);
  }
}

// Convolution in groups of 2 to 32 channels, with as many filters. A block takes a rectangle of pixels and
// `block_channels` channels; `pixel_warps` warps share the pixels of each 16 filters, with the weights in registers.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  prefetch_inputs(tensors);
  static_assert(P::patch_height * P::patch_width * kPixelBytes <= P::shared_bytes);
  constexpr u32 kChannelBlocks = P::channels / P::block_channels, kFilterWarps = P::block_channels / 16;
  constexpr u32 kTilePixels = P::tile_rows * P::tile_columns;
  const int first_channel = blockIdx.x % kChannelBlocks * P::block_channels;
  const Place origin =
      tile_origin<P::tile_rows, P::tile_columns>(in_walking_order(blockIdx.x, gridDim.x) / kChannelBlocks);
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_filter = warp % kFilterWarps * 16, first_filter = first_channel + warp_filter;
  const int warp_channel = kNarrow ? warp_filter : warp_filter / kGroupChannels * kGroupChannels;

  wait_for_inputs();
  copy_patch<P::block_channels, 32 * kFilterWarps * P::pixel_warps>(
      tensors.input, window_corner(origin), first_channel, threadIdx.x,
      [&](u32 pixel, u32 channel) { return shared + pixel * kPixelBytes + 2 * channel; });
  Weights weights;
  weights.load(tensors.weights, first_filter, lane);
  Several<Terms, 2> terms[2];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const u32 filter = first_filter + i / 2 * 8 + lane % 4 * 2 + i % 2;
    terms[i / 2].at[i % 2] = load_terms(tensors, filter / kGroupFilters, filter % kGroupFilters).widened();
  }
  finish_copies();
  __syncthreads();

  // Makes the 16 pixels from `first` on. Once `leaked` is set, only a call that keeps the groups apart stores anything.
  bool leaked = false;
  const auto make_pixels = [&](u32 first, bool groups_apart) {
    // A lane's sums belong to two pixels. Their residual is on its way while the warp multiplies.
    bool exists[2];
    Index offsets[2];
    Outs<2> residual[2][2] = {};
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const u32 place = first + 8 * row + lane / 4;
      const Index pixel = output_pixel(
          {origin.image, 0, origin.y + int(place / P::tile_columns), origin.x + int(place % P::tile_columns)});
      exists[row] = place < kTilePixels && pixel >= 0;
      offsets[row] = pixel * OutputLayout::cell() + first_filter;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Index offset = offsets[row] + (8 * half + lane % 4 * 2);
        if (P::has_residual && exists[row]) residual[row][half] = load_global<2 * kOutBytes>(tensors.residual + offset);
      }
    }
    const u32 slot = min(first + lane % 16, kTilePixels - 1);
    const u32 corner = slot / P::tile_columns * AlongY::step * P::patch_width + slot % P::tile_columns * AlongX::step;
    const Address window = shared + corner * kPixelBytes + 2 * warp_channel + lane / 16 * 16;
    float sums[2][4] = {};
    if (groups_apart) {
      multiply_groups_apart(sums, weights, window, lane);
    } else {
      multiply_pixels(sums, weights, window, ~0u);
      if constexpr (kGroupsInMatrix > 1) leaked |= may_have_leaked(sums);
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      Outs<2> pairs[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        pairs[half] = finish<2>({{sums[half][2 * row], sums[half][2 * row + 1]}}, terms[half], residual[row][half]);
      }
      store_pairs(tensors.output, offsets[row], pairs, lane, exists[row] && (groups_apart || !leaked));
    }
  };

  // The fast loop has no branch, so that its steps overlap. The slow one takes over where it stopped storing.
  constexpr u32 kStep = 16 * P::pixel_warps;
  u32 unstored = warp / kFilterWarps * 16;
#pragma unroll 2
  for (u32 first = unstored; first < kTilePixels; first += kStep) {
    make_pixels(first, false);
    if (!leaked) unstored += kStep;
  }
  if (!leaked) return;
#pragma unroll 1
  for (; unstored < kTilePixels; unstored += kStep) make_pixels(unstored, true);
}
