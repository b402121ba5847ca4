#pragma once

#include "common/geometry.cuh"
#include "common/pieces.cuh"
#include "common/values.cuh"
#include "ptx/memory.cuh"

// In each step a thread takes one vector from each of four rows of the weights, as they are stored. So it has four
// filters if they are [filters][depth], and a depth of four if they are [depth][filters].
inline constexpr int kStepRows = 4;
inline constexpr int kThreadFilters = P::weights_transposed ? P::weight_vector : kStepRows;
inline constexpr int kThreadDepth = P::weights_transposed ? kStepRows : P::weight_vector;

using ThreadSums = Several<Several<Sum, kThreadFilters>, P::block_pixels>;

// The pixels of a block: up to `block_pixels` of them.
struct PixelRun {
  Index first, count;

  __device__ __forceinline__ explicit PixelRun(const Tensors& tensors)
      : first(P::varies ? blockIdx.z * P::block_pixels : 0), count(pixels_of(tensors).count - first) {}
};

// One thread's operands for one step.
class Step {
 public:
  // Past the end of the depth both operands are zero. Filters past the last repeat it, and are never stored.
  // Pixels past the end repeat the first.
  __device__ __forceinline__ void load(const Element* input, const Element* weights, PixelRun pixels, u32 filter,
                                       u32 depth) {
#pragma unroll
    for (int row = 0; row < kStepRows; ++row) {
      constexpr u32 kLastFilter = kGroupFilters - (P::weights_transposed ? kThreadFilters : 1);
      const u32 wanted = filter + (P::weights_transposed ? 0 : row);
      const Element* from = weights + Index(wanted > kLastFilter ? kLastFilter : wanted) * WeightLayout::row();
      weights_[row] = load_at<P::weight_vector, WeightLayout>(from, depth + (P::weights_transposed ? row : 0));
    }
#pragma unroll
    for (int pixel = 0; pixel < P::block_pixels; ++pixel) {
      inputs_[pixel] = joined<kThreadDepth * kElementBytes, P::input_vector * kElementBytes>([&](int piece) {
        return load_at<P::input_vector, InputLayout>(
            input + pixel_offset<InputLayout>(pixels.first + (pixel > 0 && pixel >= pixels.count ? 0 : pixel)),
            depth + piece * P::input_vector);
      });
    }
  }

  __device__ __forceinline__ void multiply(ThreadSums& sums) const {
    if constexpr (P::format == Format::s8) {
      multiply_bytes(sums);
    } else {
      multiply_floats(sums);
    }
  }

 private:
  template <int kCount, class Of>
  __device__ __forceinline__ static Packed<kCount * kElementBytes> load_at(const Element* first, u32 depth) {
    Packed<kCount* kElementBytes> value = {};
    if (!P::ragged_depth || depth < kDepth)
      value = load_global<kCount * kElementBytes>(first + Index(depth) * Of::channel());
    return value;
  }

  __device__ __forceinline__ void multiply_floats(ThreadSums& sums) const {
    Floats<P::weight_vector> rows[kStepRows];
#pragma unroll
    for (int row = 0; row < kStepRows; ++row) rows[row] = unpack<P::format, P::weight_vector>(weights_[row]);
#pragma unroll
    for (int pixel = 0; pixel < P::block_pixels; ++pixel) {
      const Floats<kThreadDepth> values = unpack<P::format, kThreadDepth>(inputs_[pixel]);
#pragma unroll
      for (int k = 0; k < kThreadDepth; ++k) {
#pragma unroll
        for (int f = 0; f < kThreadFilters; ++f) {
          sums.at[pixel].at[f] += values.at[k] * rows[P::weights_transposed ? k : f].at[P::weights_transposed ? f : k];
        }
      }
    }
  }

  // Four weights of a filter that follow each other in depth.
  __device__ __forceinline__ u32 weight_word(int filter, int word) const {
    if constexpr (!P::weights_transposed) return weights_[filter].words[word];
    const auto pair = [&](int row) {
      return __byte_perm(weights_[row].words[filter / 4], weights_[row + 1].words[filter / 4],
                         0x40 + filter % 4 * 0x11);
    };
    return __byte_perm(pair(0), pair(2), 0x5410);
  }

  __device__ __forceinline__ void multiply_bytes(ThreadSums& sums) const {
#pragma unroll
    for (int word = 0; word < ceil_div(kThreadDepth, 4); ++word) {
#pragma unroll
      for (int f = 0; f < kThreadFilters; ++f) {
        const int weights = weight_word(f, word);
#pragma unroll
        for (int pixel = 0; pixel < P::block_pixels; ++pixel) {
          sums.at[pixel].at[f] = __dp4a(int(inputs_[pixel].words[word]), weights, int(sums.at[pixel].at[f]));
        }
      }
    }
  }

  Packed<P::weight_vector * kElementBytes> weights_[kStepRows];
  Packed<kThreadDepth * kElementBytes> inputs_[P::block_pixels];
};
