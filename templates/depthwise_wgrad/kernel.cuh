#pragma once

#include "common/prologue.cuh"
#include "depthwise_wgrad/stage.cuh"

// For each tap, each of a thread's channels of x meets every channel of dy in its group.
using ThreadSums = Channels[P::filter_rows_at_once][kDyPerGroup][P::filter_width];

// Whether the `index`-th of a piece's `kCount` positions from `first` on lies inside an axis of dy. Only the last piece
// can overhang, and by a known amount, so a piece needs one comparison for each axis and usually none.
template <int kCount>
__device__ __forceinline__ bool lies_inside(int size, int first, int index) {
  return size % kCount == 0 || index < size % kCount || first + kCount <= size;
}

// `origin` is the tile's first position.
__device__ __forceinline__ void add_piece(ThreadSums& sums, Address stage, const Piece& piece, Place origin) {
  constexpr int kDyChannels = ceil_div(P::thread_channels, kXPerGroup) * kDyPerGroup;
  const Address first = stage + kPatchBytes + (piece.y * kTileColumns + piece.x) * kDyPixelBytes +
                        kElementBytes * dy_channel_of(piece.channel);
  Several<Sum, kDyChannels> dy[P::thread_rows][P::thread_columns];
#pragma unroll
  for (int i = 0; i < P::thread_rows * P::thread_columns; ++i) {
    const int y = i / P::thread_columns, x = i % P::thread_columns;
    dy[y][x] = load_widened<kDyChannels>(first + (y * kTileColumns + x) * kDyPixelBytes);
  }
  slide_window(stage + piece.patch_offset(), [&](int y, int x, int tap_y, int tap_x, int channel, Sum value) {
    // dy is zero past its edges, but zero times a NaN or an infinity of x is not.
    if (P::format != Format::s8 && !(lies_inside<P::thread_rows>(P::out_height, origin.y + piece.y, y) &
                                     lies_inside<P::thread_columns>(P::out_width, origin.x + piece.x, x))) {
      return;
    }
#pragma unroll
    for (int filter = 0; filter < kDyPerGroup; ++filter) {
      sums[tap_y][filter][tap_x].at[channel] += value * dy[y][x].at[dy_channel_of(channel) + filter];
    }
  });
}

// Adds up the sums of the threads that have the same channels, in a fixed order and one row of the filter at a time.
// They pass through shared memory as [places][kDyPerGroup][filter_width][kPitch].
__device__ __forceinline__ void write_totals(const Tensors& tensors, const ThreadSums& sums, Address shared, u32 share,
                                             Place first_tap, int first_channel) {
  constexpr u32 kPitch = P::block_channels + P::thread_channels, kLines = kDyPerGroup * P::filter_width;
  constexpr u32 kPlaces = P::threads_down * P::threads_across, kPlaceBytes = 4 * kLines * kPitch;
  static_assert(kPlaces * kPlaceBytes <= P::shared_bytes);
  const Piece piece(threadIdx.x);
  const Address own = shared + threadIdx.x / Piece::kLanes * kPlaceBytes + 4 * piece.channel;
#pragma unroll
  for (int row = 0; row < P::filter_rows_at_once; ++row) {
    if (first_tap.y + row >= P::filter_height) break;
    __syncthreads();
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      const Channels& values = sums[row][line / P::filter_width][line % P::filter_width];
      Packed<4 * P::thread_channels> bits;
#pragma unroll
      for (int c = 0; c < P::thread_channels; ++c) bits.words[c] = bits_of(values.at[c]);
      if (piece.exists()) store_shared(own + 4 * line * kPitch, bits);
    }
    __syncthreads();
#pragma unroll 1
    for (u32 index = threadIdx.x; index < kLines * P::block_channels; index += P::threads) {
      const u32 line = index % kLines, column = index / kLines, channel = first_channel + column;
      Sum total = 0;
#pragma unroll 16
      for (int place = 0; place < kPlaces; ++place) {
        total += sum_from(load_shared<4>(shared + place * kPlaceBytes + 4 * (line * kPitch + column)).words[0]);
      }
      const int tap = (first_tap.z * P::filter_height + first_tap.y + row) * P::filter_width + line % P::filter_width;
      if (channel >= P::channels) continue;
      store_total(tensors, share, channel / kXPerGroup, line / P::filter_width, tap * kXPerGroup + channel % kXPerGroup,
                  total);
    }
  }
}

// The weight gradient of depthwise layers and narrow groups. A block takes some channels, some rows of one frame of the
// filter, and every `shares`-th tile of dy. Blocks that run together so read neighbouring memory.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  prefetch_inputs(tensors);
  static_assert(P::stages * kStageBytes <= P::shared_bytes);
  constexpr u32 kChannelBlocks = ceil_div(P::channels, P::block_channels);
  constexpr u32 kRowParts = ceil_div(P::filter_height, P::filter_rows_at_once), kParts = P::filter_frames * kRowParts;
  const int first_channel = blockIdx.x % kChannelBlocks * P::block_channels;
  const u32 part = blockIdx.x / kChannelBlocks % kParts, share = blockIdx.x / kChannelBlocks / kParts;
  const Place first_tap = {0, int(part / kRowParts), int(part % kRowParts * P::filter_rows_at_once), 0};
  const Piece piece(threadIdx.x);
  const auto stage_of = [&](u32 round) { return shared + round % P::stages * kStageBytes; };
  const auto request = [&](u32 round) {
    const u32 tile = share + round * P::shares;
    if (tile < P::tiles) request_tile(tensors, stage_of(round), tile, first_tap, first_channel);
    commit_copies();
  };

  wait_for_inputs();
#pragma unroll 1
  for (u32 round = 0; round + 1 < P::stages; ++round) request(round);
  ThreadSums sums = {};
#pragma unroll 1
  for (u32 round = 0; share + round * P::shares < P::tiles; ++round) {
    __syncthreads();  // the stage about to be filled has been read
    request(round + P::stages - 1);
    wait_for_copies<P::stages - 1>();
    __syncthreads();
    const Place origin = tile_origin<kTileRows, kTileColumns>(share + round * P::shares);
    if (piece.exists() && origin.y + piece.y < P::out_height && origin.x + piece.x < P::out_width) {
      add_piece(sums, stage_of(round), piece, origin);
    }
  }
  write_totals(tensors, sums, shared, share, first_tap, first_channel);
}
