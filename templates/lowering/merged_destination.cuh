#pragma once

#include "common/epilogue.cuh"

// With merged phases, a phase has zero weights for the taps that it lacks, and those turn a NaN or an infinity outside
// its window into NaN. So each NaN is computed again on its way to the output, from the caller's own tensors, which `P`
// describes here.

// The cell of the input that a tap carries to an output of a transposed convolution, if the tap is of that phase.
template <int kStride, int kDilation, int kPad>
struct Reach {
  bool exists;
  int cell;

  __device__ __forceinline__ Reach(int output, int tap)
      : exists((output + kPad - tap * kDilation) % kStride == 0), cell((output + kPad - tap * kDilation) / kStride) {}
};

// As the tensor cores read it.
__device__ __forceinline__ float operand(Element bits) {
  return to_float<P::format>(P::format == Format::tf32 ? bits >> 13 << 13 : bits);
}

// One output's sum, by its definition. It stops at the first NaN, so that an input full of them costs little.
__device__ __forceinline__ float sum_of_window(const Element* input, const Element* weights, Place output) {
  float sum = 0;
#pragma unroll 1
  for (int index = 0; index < kTaps && sum == sum; ++index) {
    const Place tap = tap_place(index);
    const Reach<P::stride_z, P::dilation_z, P::pad_front> z(output.z, tap.z);
    const Reach<P::stride_y, P::dilation_y, P::pad_top> y(output.y, tap.y);
    const Reach<P::stride_x, P::dilation_x, P::pad_left> x(output.x, tap.x);
    if (!(z.exists && y.exists && x.exists)) continue;
    const bool inside = within(z.cell, P::frames) && within(y.cell, P::height) && within(x.cell, P::width);
    const Index cell = inside ? cell_offset({output.image, z.cell, y.cell, x.cell}) : 0;
#pragma unroll 1
    for (int channel = 0; channel < kGroupChannels && sum == sum; ++channel) {
      const float value = inside ? operand(input[cell + channel * InputLayout::channel()]) : 0;
      sum += value * operand(weights[index * WeightLayout::cell() + channel * WeightLayout::channel()]);
    }
  }
  return sum;
}

// The bits of the output at an offset. It is out of line, since it hardly ever runs.
__device__ __noinline__ u32 computed_again(const Element* input, const Element* weights, const Bias* bias,
                                           const Out* residual, Index offset) {
  const int group = offset / OutputLayout::group() % P::groups,
            filter = offset / OutputLayout::channel() % kGroupFilters;
  const Index cell = offset / OutputLayout::cell() % P::output_cells, row = cell / P::out_width;
  const Place place = {int(offset / OutputLayout::row()), int(row / P::out_height), int(row % P::out_height),
                       int(cell % P::out_width)};
  const float sum = sum_of_window(input + group * InputLayout::group(),
                                  weights + (group * WeightLayout::group() + filter * WeightLayout::row()), place);
  Tensors terms = {};
  terms.bias = bias;
  const Outs<1> added = P::has_residual ? load_global<kOutBytes>(residual + offset) : Outs<1>{};
  return Out(finish<1>({{sum}}, {{load_terms(terms, group, filter).widened()}}, added).words[0]);
}

// The top bit of each output in a word that is NaN. Its magnitude is then above that of infinity, or in e4m3 of the
// largest number, so an addition carries into that bit.
__device__ __forceinline__ u32 nan_flags(u32 word) {
  constexpr u32 kLargest = P::out_format == Format::f16    ? 0x7C00
                           : P::out_format == Format::bf16 ? 0x7F80
                           : P::out_format == Format::e4m3 ? 0x7E
                           : P::out_format == Format::e5m2 ? 0x7C
                                                           : 0x7F800000;
  constexpr u32 kEach = ~0u / Out(~0u), kMagnitude = Out(~0u) / 2;
  return ((word & kMagnitude * kEach) + (kMagnitude - kLargest) * kEach) & ~(kMagnitude * kEach);
}

// The caller's output.
struct Destination {
  const Tensors& tensors;
  char* start;

  template <int kValueBytes, int kBytes>
  __device__ __forceinline__ void store(Index offset, Packed<kBytes> values) const {
    u32 flags = 0;
#pragma unroll
    for (int word = 0; word < ceil_div(kBytes, 4); ++word) flags |= nan_flags(values.words[word]);
    if (flags != 0) replace_nans(offset, values);
    store_global(reinterpret_cast<Out*>(start) + offset, values);
  }

 private:
  template <int kBytes>
  __device__ __forceinline__ void replace_nans(Index offset, Packed<kBytes>& values) const {
#pragma unroll
    for (int i = 0; i < kBytes / kOutBytes; ++i) {
      u32& word = values.words[i * kOutBytes / 4];
      const u32 shift = i * kOutBytes % 4 * 8, mask = u32(Out(~0u)) << shift;
      if ((nan_flags(word) & mask) == 0) continue;
      word = (word & ~mask) | computed_again(tensors.input, tensors.weights, tensors.bias, tensors.residual, offset + i)
                                  << shift;
    }
  }
};
