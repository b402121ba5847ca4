#pragma once

#include "common/geometry.cuh"
#include "ptx/arithmetic.cuh"
#include "ptx/memory.cuh"

// A lane works on a *run*: 32 neighbouring values along the depth, which share a scale. A sum may take its terms in any
// order, so the run is cut into the 16 pairs that are cheapest to unpack: the two fields that lie 16 bits apart in a
// word.
inline constexpr int kRun = 32;
inline constexpr int kRunBytes = kRun * P::weight_bits / 8;
inline constexpr Index kRowBytes = kDepth / kRun * kRunBytes;
inline constexpr int kWordPairs = 16 / P::weight_bits;

// Where one filter's run lies in each table. Later filters' runs follow at constant offsets, which need no registers.
struct RunPlace {
  __device__ __forceinline__ RunPlace(const void* weights, u32 filter, u32 depth)
      : exists(!P::ragged_depth || depth < kDepth) {
    const char* bytes = static_cast<const char*>(weights);
    const Index group = Index(filter) * P::row_groups + depth / P::group_size;
    levels = bytes + Index(filter) * kRowBytes + depth / kRun * kRunBytes;
    scale = bytes + P::scales_start + 2 * group;
    zero_point = bytes + P::zero_points_start + group;
  }

  bool exists;
  const char *levels, *scale, *zero_point;
};

// One filter's run of packed weights.
class WeightRun {
 public:
  // Past the end of the depth, the scale of zero makes every weight zero.
  __device__ __forceinline__ void load(const RunPlace& first, u32 filters_on) {
    const Index groups_on = Index(filters_on) * P::row_groups;
    levels_ = {};
    scale_ = 0;
    zero_point_ = P::has_zero_points ? 0 : 1 << (P::weight_bits - 1);
    if (!first.exists) return;
    levels_ = load_global<kRunBytes>(first.levels + filters_on * kRowBytes);
    scale_ = load_global<2>(first.scale + 2 * groups_on).words[0];
    if constexpr (P::has_zero_points) zero_point_ = load_global<1>(first.zero_point + groups_on).words[0];
  }

  // A level in the low bits of the float 1024 (in bf16, 128) adds itself to that number, so no conversion is needed.
  // One that lies a few bits higher is scaled down afterwards, which saves a shift.
  // Flipping a signed level's top bit makes it unsigned, with the zero point that `load` set.
  __device__ __forceinline__ u32 pair(int index) const {
    constexpr u32 kBoth = 0x00010001, kNegative = 0x8000;
    constexpr u32 kBase = P::format == Format::bf16 ? 0x4300 : 0x6400,
                  kOne = P::format == Format::bf16 ? 0x3F80 : 0x3C00;
    constexpr u32 kField = (1 << P::weight_bits) - 1, kFlip = P::has_zero_points ? 0 : 1 << (P::weight_bits - 1);
    const u32 bit = index % kWordPairs * P::weight_bits, place = bit % (P::format == Format::bf16 ? 4 : 8);
    const u32 scaled_down = place << (P::format == Format::bf16 ? 7 : 10);  // in the exponent
    const u32 fields = masked_and_flipped(levels_.words[index / kWordPairs] >> (bit - place), (kField << place) * kBoth,
                                          (kBase | kFlip << place) * kBoth);
    const u32 steps = multiply_add_pairs(fields, (kOne - scaled_down) * kBoth,
                                         (kNegative | (kBase - scaled_down) | zero_point_ << place) * kBoth);
    return multiply_add_pairs(steps, scale_ * kBoth, 0);
  }

 private:
  Packed<kRunBytes> levels_;
  u32 scale_, zero_point_;
};

// For each of WeightRun's pairs, the two values that its weights multiply.
using InputPairs = Several<u32, kRun / 2>;

// One row's run of the input.
class InputRun {
 public:
  __device__ __forceinline__ void load(const Element* input, Index row, bool exists, u32 depth) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      vectors_[i] = {};
      if (exists && (!P::ragged_depth || depth < kDepth))
        vectors_[i] = load_global<16>(input + pixel_offset<InputLayout>(row) + depth + 8 * i);
    }
  }

  __device__ __forceinline__ InputPairs pairs() const {
    InputPairs pairs;
#pragma unroll
    for (int index = 0; index < kRun / 2; ++index) {
      const int first = index / kWordPairs * 2 * kWordPairs + index % kWordPairs;
      pairs.at[index] = __byte_perm(word_with(first), word_with(first + kWordPairs), first % 2 == 0 ? 0x5410 : 0x7632);
    }
    return pairs;
  }

 private:
  __device__ __forceinline__ u32 word_with(int value) const { return vectors_[value / 8].words[value / 2 % 4]; }

  Packed<16> vectors_[4];
};
