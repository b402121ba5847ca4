#pragma once

#include "common/geometry.cuh"
#include "common/values.cuh"
#include "ptx/memory.cuh"

// One filter's scale and bias. Each is unused if the epilogue has none.
struct Terms {
  float scale, bias;
};

// The same as they are stored. A kernel that asks for them early widens them late, and so does not wait.
struct StoredTerms {
  Bias scale, bias;

  __device__ __forceinline__ Terms widened() const {
    constexpr Format kFormat = P::has_scale ? Format::f32 : P::out_format;
    return {to_float<kFormat>(scale), to_float<kFormat>(bias)};
  }
};

// Zeros past the group's last filter.
__device__ __forceinline__ StoredTerms load_terms(const Tensors& tensors, int group, int filter) {
  const bool exists = filter < kGroupFilters;
  // The products of a stack share their terms.
  const int index = (P::terms == kGroupFilters ? 0 : group * kGroupFilters) + filter;
  return {P::has_scale && exists ? tensors.bias[index] : Bias{},
          P::has_bias && exists ? tensors.bias[Index(index) + (P::has_scale ? P::terms : 0)] : Bias{}};
}

__device__ __forceinline__ float logistic(float x) { return __fdividef(1.0f, 1.0f + __expf(-x)); }

// Comparisons, unlike fmaxf, keep a NaN.
__device__ __forceinline__ float clamped(float x, float most) { return x < 0 ? 0 : x > most ? most : x; }

__device__ __forceinline__ float activate(float x) {
  if constexpr (P::activation == Activation::relu) return x < 0 ? 0 : x;
  if constexpr (P::activation == Activation::relu6) return clamped(x, 6);
  if constexpr (P::activation == Activation::leaky_relu) return x < 0 ? P::slope * x : x;
  if constexpr (P::activation == Activation::silu) return x * logistic(x);
  if constexpr (P::activation == Activation::gelu) return 0.5f * x * (1 + erff(0.70710678f * x));
  if constexpr (P::activation == Activation::gelu_tanh) return x * logistic(x * (1.59576912f + 0.07135482f * x * x));
  if constexpr (P::activation == Activation::hardswish) return x * clamped(x + 3, 6) * (1.0f / 6);
  return P::activation == Activation::sigmoid ? logistic(x) : x;
}

// Turns sums into packed outputs. `residual` is unused if the epilogue has none.
template <int kCount>
__device__ __forceinline__ Outs<kCount> finish(const Several<Sum, kCount>& sums, const Several<Terms, kCount>& terms,
                                               const Outs<kCount>& residual) {
  constexpr bool kReluByRounding = P::activation == Activation::relu && kRoundingClamps;
  Floats<kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    float value = sums.at[i];
    if constexpr (P::alpha != 1) value *= P::alpha;
    if constexpr (P::has_scale) value *= terms.at[i].scale;
    if constexpr (P::has_bias) value += terms.at[i].bias;
    if constexpr (P::has_residual) value += P::beta * unpack<P::out_format, kCount>(residual).at[i];
    values.at[i] = kReluByRounding ? value : activate(value);
  }
  return pack<kReluByRounding>(values);
}

// Finishes neighbouring outputs and stores them straight from registers.
template <int kCount>
__device__ __forceinline__ void store_outputs(const Tensors& tensors, Index offset, const Several<Sum, kCount>& sums,
                                              const Several<Terms, kCount>& terms) {
  const Outs<kCount> residual =
      P::has_residual ? load_global<kCount * kOutBytes>(tensors.residual + offset) : Outs<kCount>{};
  store_global(tensors.output + offset, finish(sums, terms, residual));
}
