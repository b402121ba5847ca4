#pragma once

#include "inverted_residual/tiling.cuh"
#include "ptx/matrix.cuh"

// Computes each chunk of the patch from the block's input, with mma.sync.
//
// The padding is zero after the expansion, so only pixels of the image are multiplied: those of a window that is as
// large as the patch, but moved inside the image. The padding is cleared once.
class Patch {
 public:
  __device__ __forceinline__ Patch(const Tensors& tensors, Address shared, const BlockTile& tile)
      : tensors_(tensors),
        shared_(shared),
        tile_(tile),
        top_(max(min(tile.top(), P::height - kHeight), 0)),
        left_(max(min(tile.left(), P::width - kWidth), 0)) {
    if (top_ != tile.top() || left_ != tile.left() || P::height < P::patch_height || P::width < P::patch_width) {
      for (u32 byte = 16 * threadIdx.x; byte < kPatchPixels * P::patch_pitch; byte += 16 * kThreads)
        store_shared<16>(data(0) + byte, {});
    }
#pragma unroll
    for (int i = 0; i < 2 * kWarpTiles; ++i) {
      const u32 pixel = 16 * (threadIdx.x / 32 + i / 2 * P::warps) + i % 2 * 8 + pixel_of_row(threadIdx.x % 32 / 4);
      const int y = top_ + pixel / kWidth - tile.top(), x = left_ + pixel % kWidth - tile.left();
      // One spare pixel after the patch takes those that are not wanted.
      const bool wanted =
          pixel < kHeight * kWidth && is_in_image(pixel) && within(y, P::patch_height) && within(x, P::patch_width);
      targets_[i] = data(0) + (wanted ? y * P::patch_row_pixels + x : kPatchPixels) * P::patch_pitch +
                    threadIdx.x % 4 * 4 * kElementBytes;
    }
  }

  __device__ __forceinline__ Address data(int) const { return shared_ + P::patch_offset; }

  __device__ __forceinline__ void request_constants(int chunk) const {
    const Address stage = stage_of(shared_, chunk);
    const int first = chunk * P::chunk_channels;
    copy_rows<P::chunk_channels, kRowVectors>(
        tensors_.expand_weights,
        [&](u32 filter) { return stage + P::expand_weights_offset + row_of_filter(filter) * kRowBytes; },
        [&](u32 filter, u32 vector) {
          return Source<u32>{kElementBytes * (first + filter) * Expand::channels + kVectorBytes * vector,
                             is_channel(first + filter) && is_depth(vector)};
        });
    copy_terms<Expand>(stage + P::expand_terms_offset, tensors_.expand_bias, first);
  }

  // All of the input comes with the first chunk.
  __device__ __forceinline__ void request_input(int, bool is_first) const {
    if (!is_first) return;
    copy_rows<kHeight * kWidth, kRowVectors>(
        tensors_.input, [&](u32 pixel) { return shared_ + P::input_offset + pixel * kRowBytes; },
        [&](u32 pixel, u32 vector) {
          const long long offset =
              (long long)tile_.input_pixel(top_ + pixel / kWidth, left_ + pixel % kWidth) * P::input_pitch;
          return Source<long long>{kElementBytes * offset + kVectorBytes * vector,
                                   is_depth(vector) && is_in_image(pixel)};
        });
  }

  __device__ __forceinline__ void compute(int chunk) const {
    const Address stage = stage_of(shared_, chunk);
    const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const Address pixels = shared_ + P::input_offset +
                           (16 * warp + lane / 8 % 2 * 8 + pixel_of_row(lane % 8)) * kRowBytes + lane / 16 * 16;
    const Address weights =
        stage + P::expand_weights_offset + (lane / 16 * 8 + lane % 8) * kRowBytes + lane / 8 % 2 * 16;
#pragma unroll
    for (int first = 0; first < kWarpTiles; first += kBatch) {
      const auto exists = [&](int m) {
        return first + m < kWarpTiles &&
               ((first + m + 1) * P::warps <= kTiles || warp + (first + m) * P::warps < kTiles);
      };
      if (!exists(0)) break;
      Sum sums[kBatch][kUnits][2][4] = {};
#pragma unroll
      for (int k = 0; k < kSteps; ++k) {
        u32 a[kBatch][4] = {};
#pragma unroll
        for (int m = 0; m < kBatch; ++m) {
          if (exists(m)) load_matrices<4>(a[m], pixels + (first + m) * P::warps * 16 * kRowBytes + 32 * k);
        }
#pragma unroll
        for (int unit = 0; unit < kUnits; ++unit) {
          u32 b[4];
          load_matrices<4>(b, weights + unit * 16 * kRowBytes + 32 * k);
#pragma unroll
          for (int i = 0; i < 2 * kBatch; ++i) {
            if (first + i / 2 < kWarpTiles)
              mma_16x8(sums[i / 2][unit][i % 2], a[i / 2], b[i % 2 * 2], b[i % 2 * 2 + 1]);
          }
        }
      }
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        const RunTerms<4> terms = TermFormat<Expand>::from_shared<4>(stage + P::expand_terms_offset,
                                                                     16 * unit + lane % 4 * 4, P::chunk_channels);
#pragma unroll
        for (int i = 0; i < 2 * kBatch; ++i) {
          if (!exists(i / 2)) continue;
          store_shared(
              targets_[smaller(2 * first + i, 2 * kWarpTiles - 1)] + 16 * kElementBytes * unit,
              finish_four<Expand>(sums[i / 2][unit][0] + i % 2 * 2, sums[i / 2][unit][1] + i % 2 * 2, terms, {}));
        }
      }
    }
  }

 private:
  static constexpr int kHeight = P::window_height, kWidth = P::window_width;
  static constexpr int kPatchPixels = P::patch_height * P::patch_row_pixels;
  // Tiles of 16 pixels, units of 16 filters, and steps of 32 bytes.
  static constexpr int kTiles = ceil_div(kHeight * kWidth, 16), kWarpTiles = ceil_div(kTiles, P::warps);
  static constexpr int kUnits = P::chunk_channels / 16, kSteps = ceil_div(Expand::channels * kElementBytes, 32);
  static constexpr int kRowVectors = 32 * kSteps / kVectorBytes;
  static constexpr int kBatch = smaller(kUnits > 2 ? 1 : 2, kWarpTiles);
  static constexpr int kRowBytes = 32 * kSteps + 16;  // the extra 16 bytes spread a column over the banks

  // Half a warp stores four of a matrix's eight rows at once. If those are every other pixel, they share no bank.
  __device__ __forceinline__ static u32 pixel_of_row(u32 row) { return row % 4 * 2 + row / 4; }

  // An image whose size varies may be smaller than the window.
  __device__ __forceinline__ static bool is_in_image(u32 pixel) {
    return (P::height >= kHeight || pixel / kWidth < P::height) && (P::width >= kWidth || pixel % kWidth < P::width);
  }

  __device__ __forceinline__ static bool is_depth(u32 vector) {
    return Expand::channels == 8 * kRowVectors || 8 * vector < Expand::channels;
  }

  const Tensors& tensors_;
  Address shared_;
  const BlockTile& tile_;
  int top_, left_;
  Address targets_[2 * kWarpTiles];
};
