#pragma once

#include "chain/layers.cuh"
#include "ptx/async_copy.cuh"

// Expand, Depthwise and Project are generated names for the layers. A block takes a rectangle of one image's outputs,
// and walks through the depthwise layer's channels in chunks.
inline constexpr int kThreads = 32 * P::warps;
inline constexpr int kTilePixels = P::tile_height * P::tile_width;
inline constexpr int kFilterTaps = Depthwise::filter_height * Depthwise::filter_width;
inline constexpr int kChunks = ceil_div(Depthwise::filters, P::chunk_channels);

struct BlockTile {
  int image, y, x;  // of its first output
  u32 number;       // through all images
  int first_chunk, end_chunk;

  __device__ __forceinline__ BlockTile() : number(in_walking_order(blockIdx.x, gridDim.x) / P::channel_split) {
    const int part = blockIdx.x % P::channel_split;
    const u32 across = ceil_div(P::out_width, P::tile_width),
              in_image = across * ceil_div(P::out_height, P::tile_height);
    image = number / in_image;
    y = number % in_image / across * P::tile_height;
    x = number % across * P::tile_width;
    first_chunk = part * kChunks / P::channel_split;
    end_chunk = (part + 1) * kChunks / P::channel_split;
  }

  // Of the patch of the depthwise layer's input. It may start in the padding.
  __device__ __forceinline__ int top() const { return y * Depthwise::stride_y - Depthwise::pad_top; }
  __device__ __forceinline__ int left() const { return x * Depthwise::stride_x - Depthwise::pad_left; }

  __device__ __forceinline__ Index input_pixel(int row, int column) const {
    return (Index(image) * P::height + row) * P::width + column;
  }

  // Of the output at a place in the tile, or -1 past an edge.
  __device__ __forceinline__ Index output_pixel(int row, int column) const {
    const bool exists = (P::out_height % P::tile_height == 0 || y + row < P::out_height) &&
                        (P::out_width % P::tile_width == 0 || x + column < P::out_width);
    return exists ? (Index(image) * P::out_height + y + row) * P::out_width + x + column : -1;
  }
};

// Eight values move together.
inline constexpr int kVectorBytes = 8 * kElementBytes;

// Where a vector's bytes come from. They are zeros unless they exist.
template <class Offset>
struct Source {
  Offset byte;
  bool exists;
};

// Starts copying kRows rows of kVectors vectors. `from(row, vector)` gives a Source within the tensor.
template <int kRows, int kVectors, int kBytes = kVectorBytes, class To, class From>
__device__ __forceinline__ void copy_rows(const char* tensor, To to, From from) {
  constexpr int kCount = kRows * kVectors;
#pragma unroll(kCount <= 6 * kThreads ? 6 : 2)
  for (int first = 0; first < kCount; first += kThreads) {
    const u32 i = first + threadIdx.x, row = i / kVectors, vector = i % kVectors;
    if (first + kThreads > kCount && i >= kCount) break;
    const auto source = from(row, vector);
    copy_or_zero<kBytes>(to(row) + kBytes * vector, tensor + (source.exists ? source.byte : 0), source.exists);
  }
}

// Whether a channel of some chunk is one of the depthwise layer's.
__device__ __forceinline__ bool is_channel(u32 channel) {
  return Depthwise::filters % P::chunk_channels == 0 || channel < Depthwise::filters;
}

// mma.sync gives a thread two neighbouring columns of each 8. With the filters of each 16 in this order, it has four
// neighbouring filters.
__device__ __forceinline__ u32 row_of_filter(u32 filter) {
  return filter / 16 * 16 + filter / 2 % 2 * 8 + filter % 16 / 4 * 2 + filter % 2;
}

// Starts copying a chunk's part of a layer's bias buffer.
template <class Layer>
__device__ __forceinline__ void copy_terms(Address to, const char* terms, int first) {
  using Stored = TermFormat<Layer>;
  constexpr int kTableBytes = Stored::bytes * P::chunk_channels;
  copy_rows<Stored::tables, kTableBytes / 16, 16>(
      terms, [&](u32 table) { return to + table * kTableBytes; },
      [&](u32 table, u32 vector) {
        const u32 filter = first + vector * (16 / Stored::bytes);
        return Source<u32>{Stored::bytes * (table * Layer::filters + filter), is_channel(filter)};
      });
}

// The weights of a chunk lie in one of two stages.
__device__ __forceinline__ Address stage_of(Address shared, int chunk) { return shared + chunk % 2 * P::stage_bytes; }
