#pragma once

#include "common/geometry.cuh"
#include "common/math.cuh"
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
  const bool exists = filter < P::group_filters;
  // The products of a stack share their terms.
  const int index = (P::terms == P::group_filters ? 0 : group * P::group_filters) + filter;
  return {P::has_scale && exists ? tensors.bias[index] : Bias{},
          P::has_bias && exists ? tensors.bias[Index(index) + (P::has_scale ? P::terms : 0)] : Bias{}};
}

// Turns sums into packed outputs. `residual` is unused if the epilogue has none. `apply_formula` is generated.
template <int kCount>
__device__ __forceinline__ Outs<kCount> finish(const Several<Sum, kCount>& sums, const Several<Terms, kCount>& terms,
                                               const Outs<kCount>& residual) {
  constexpr bool kReluByRounding = P::ends_in_relu && kRoundingClamps;
  Floats<kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    float value = sums.at[i];
    if constexpr (P::alpha != 1) value *= P::alpha;
    if constexpr (P::has_scale) value *= terms.at[i].scale;
    if constexpr (P::has_bias) value += terms.at[i].bias;
    value = apply_formula(value, P::has_residual ? unpack<P::out_format, kCount>(residual).at[i] : 0);
    values.at[i] = P::ends_in_relu && !kReluByRounding ? larger_or_nan(value, 0) : value;
  }
  return pack<kReluByRounding>(values);
}

// Finishes neighbouring outputs and stores them straight from registers.
template <int kCount>
__device__ __forceinline__ void store_outputs(const Tensors& tensors, Index offset, const Several<Sum, kCount>& sums,
                                              const Several<Terms, kCount>& terms) {
  const Outs<kCount> residual =
      P::has_residual ? load_global<kCount * kOutBytes>(tensors.residual + residual_offset(offset)) : Outs<kCount>{};
  store_global(tensors.output + offset, finish(sums, terms, residual));
}
