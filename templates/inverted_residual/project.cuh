#pragma once

#include "inverted_residual/depthwise.cuh"
#include "ptx/matrix.cuh"

// Multiplies each chunk of the depthwise outputs by its part of the projection's weights, with mma.sync. The sums stay
// in registers from chunk to chunk.
class Output {
 public:
  __device__ __forceinline__ Output(const Tensors& tensors, Address shared, const BlockTile& tile)
      : tensors_(tensors), shared_(shared), tile_(tile) {}

  __device__ __forceinline__ void request_constants(int chunk) const {
    const int first = chunk * P::chunk_channels;
    copy_rows<16 * kUnits, P::chunk_channels / 8>(
        tensors_.project_weights,
        [&](u32 filter) {
          return stage_of(shared_, chunk) + P::project_weights_offset + row_of_filter(filter) * kRowBytes;
        },
        [&](u32 filter, u32 vector) {
          return Source<u32>{
              kElementBytes * (filter * Project::channels + first) + kVectorBytes * vector,
              (Project::filters % 16 == 0 || filter < Project::filters) && is_channel(first + 8 * vector)};
        });
  }

  // Warps at an edge repeat the last tile or unit.
  __device__ __forceinline__ void add_chunk(int chunk) {
    const u32 lane = threadIdx.x % 32;
    const Address pixels = result_of(shared_, lane % 16, lane / 16 * 16 / kElementBytes);
    const Address weights = stage_of(shared_, chunk) + P::project_weights_offset +
                            (lane / 16 * 8 + lane % 8) * kRowBytes + lane / 8 % 2 * 16;
    if (first_tile() >= kTiles || first_unit() >= kUnits) return;
#pragma unroll
    for (int k = 0; k < P::chunk_channels * kElementBytes / 32; ++k) {
      u32 a[kWarpTiles][4];
#pragma unroll
      for (int m = 0; m < kWarpTiles; ++m)
        load_matrices<4>(a[m], pixels + min(first_tile() + m, kTiles - 1) * 16 * kRowBytes + 32 * k);
#pragma unroll
      for (int unit = 0; unit < kWarpUnits; ++unit) {
        u32 b[4];
        load_matrices<4>(b, weights + min(first_unit() + unit, kUnits - 1) * 16 * kRowBytes + 32 * k);
#pragma unroll
        for (int i = 0; i < 2 * kWarpTiles; ++i)
          mma_16x8(sums_[i / 2][unit][i % 2], a[i / 2], b[i % 2 * 2], b[i % 2 * 2 + 1]);
      }
    }
  }

  __device__ __forceinline__ void finish() const {
    const u32 lane = threadIdx.x % 32;
    long long pixels[2 * kWarpTiles];
#pragma unroll
    for (int i = 0; i < 2 * kWarpTiles; ++i) {
      const u32 place = 16 * first_tile() + 8 * i + lane / 4;
      pixels[i] = place < kTilePixels ? pixel_of(tile_, place) : -1;
    }
#pragma unroll
    for (int unit = 0; unit < kWarpUnits; ++unit) {
      const int filter = 16 * (first_unit() + unit) + lane % 4 * 4;
      if (filter >= Project::filters) break;
      const RunTerms<4> terms = TermFormat<Project>::from_global<4>(tensors_.project_bias, filter);
      Outs<4> values[2 * kWarpTiles] = {};
#pragma unroll
      for (int i = 0; i < 2 * kWarpTiles && Project::has_residual; ++i) {
        if (pixels[i] >= 0)
          values[i] =
              load_global<4 * kOutBytes>(tensors_.residual + kOutBytes * (pixels[i] * P::residual_pitch + filter));
      }
#pragma unroll
      for (int i = 0; i < 2 * kWarpTiles; ++i) {
        values[i] = finish_four<Project>(sums_[i / 2][unit][0] + i % 2 * 2, sums_[i / 2][unit][1] + i % 2 * 2, terms,
                                         values[i]);
        if (pixels[i] >= 0)
          store_global(tensors_.output + kOutBytes * (pixels[i] * P::output_pitch + filter), values[i]);
      }
    }
  }

 private:
  // Tiles of 16 pixels, and units of 16 filters.
  static constexpr int kTiles = ceil_div(kTilePixels, 16), kWarpTiles = ceil_div(kTiles, P::warps / P::filter_warps);
  static constexpr int kUnits = ceil_div(Project::filters, 16), kWarpUnits = ceil_div(kUnits, P::filter_warps);
  static constexpr int kRowBytes = kResultBytes;  // of the weights too

  __device__ __forceinline__ static int first_tile() { return threadIdx.x / 32 / P::filter_warps * kWarpTiles; }
  __device__ __forceinline__ static int first_unit() { return threadIdx.x / 32 % P::filter_warps * kWarpUnits; }

  const Tensors& tensors_;
  Address shared_;
  const BlockTile& tile_;
  Sum sums_[kWarpTiles][kWarpUnits][2][4] = {};
};
