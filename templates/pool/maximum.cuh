#pragma once

#include "common/prologue.cuh"
#include "ptx/maximum.cuh"
#include "ptx/memory.cuh"

// A cell of the padding stands for the nearest one of the image, which is in the window anyway.
__device__ __forceinline__ int nearest_cell(int cell, int size) { return cell < 0 ? 0 : smaller(cell, size - 1); }

// input [batch][height][width][channels] to output [batch][out_height][out_width][channels]. A thread takes `vector`
// channels of one window.
__device__ __forceinline__ void run(const Tensors& tensors, Address) {
  constexpr int kBytes = P::vector * kElementBytes;
  constexpr int kColumns = P::channels / P::vector;
  // Backwards, since the end of the input was written last and may still be in L2.
  const Index thread = Index(gridDim.x - 1 - blockIdx.x) * P::threads + int(threadIdx.x);
  const Index pixel = thread / kColumns;
  const Index row = pixel / P::out_width;
  const Index image = row / P::out_height;
  const int left = int(pixel % P::out_width) * P::stride_x - P::pad_left;
  const int top = int(row % P::out_height) * P::stride_y - P::pad_top;
  wait_for_inputs();
  if (image >= P::images) return;

  const Element* first = tensors.input + image * P::height * P::width * P::channels + thread % kColumns * P::vector;
  Packed<kBytes> largest = {};
#pragma unroll 3
  for (int y = 0; y < P::filter_height; ++y) {
#pragma unroll
    for (int x = 0; x < P::filter_width; ++x) {
      const Index cell = Index(nearest_cell(top + y, P::height)) * P::width + nearest_cell(left + x, P::width);
      const Packed<kBytes> values = load_global<kBytes>(first + cell * P::channels);
#pragma unroll
      for (int i = 0; i < ceil_div(kBytes, 4); ++i) {
        largest.words[i] = x + y == 0 ? values.words[i] : larger_of_each(largest.words[i], values.words[i]);
      }
    }
  }
  store_global(tensors.output + thread * P::vector, largest);
}
