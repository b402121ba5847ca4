#pragma once

#include "packed/run.cuh"
#include "ptx/async_copy.cuh"

// The lanes 4g to 4g + 3 have row g of a tile of 8, and the four runs of a step.
inline constexpr u32 kStepDepth = 4 * kRun;
inline constexpr u32 kThreads = 32 * P::filter_warps * P::depth_warps;

// A block's rows of the input. A load from global memory returns only after those of the weights before it, so the
// rows are either *staged* in shared memory at the start, or asked for together with the weights.
class BlockInputs {
 public:
  __device__ __forceinline__ BlockInputs(const Tensors& tensors, Address shared, Index first_row)
      : input_(tensors.input), shared_(shared), first_row_(first_row), rows_(pixels_of(tensors).count - first_row) {}

  __device__ __forceinline__ void stage(u32 thread) const {
    constexpr u32 kRowVectors = P::staged_depth / 8;
#pragma unroll 4
    for (u32 i = thread; i < P::staged_rows * kRowVectors; i += kThreads) {
      const u32 row = i / kRowVectors, vector = i % kRowVectors;
      const bool exists = row < rows_ && 8 * vector < kDepth;
      copy_or_zero<16>(shared_ + row * kRowBytes + 16 * (vector / 16 * 16 + vector % 4 * 4 + vector / 4 % 4),
                       input_ + (exists ? pixel_offset<InputLayout>(first_row_ + row) + 8 * vector : 0), exists);
    }
    finish_copies();
    __syncthreads();
  }

  __device__ __forceinline__ void load(InputRun (&runs)[P::row_tiles], u32 depth) const {
#pragma unroll
    for (int tile = 0; tile < P::row_tiles; ++tile) {
      const u32 row = 8 * tile + threadIdx.x / 4;
      if constexpr (P::staged_rows > 0) {
        runs[tile].load(shared_ + row * kRowBytes + 2 * (depth - threadIdx.x % 4 * kRun) + threadIdx.x % 4 * 16,
                        row < P::staged_rows);
      } else {
        runs[tile].load(input_, first_row_ + row, row < rows_, depth);
      }
    }
  }

 private:
  static constexpr u32 kRowBytes = 2 * P::staged_depth + 64;  // two rows then share no bank

  const Element* input_;
  Address shared_;
  Index first_row_, rows_;
};
