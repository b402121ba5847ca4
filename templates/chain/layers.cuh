#pragma once

#include "common/values.cuh"
#include "ptx/maximum.cuh"
#include "ptx/memory.cuh"

// Layer0, Layer1 and so on are generated. Each has a layer's sizes, and its epilogue's formula as `apply`.

// The scales and biases of neighbouring filters. Each is unused if the epilogue has none.
template <int kCount>
struct RunTerms {
  Floats<kCount> scales, biases;
};

// A layer's bias buffer holds its scales, then its biases. It is f32 if there are scales.
template <class Layer>
struct TermFormat {
  static constexpr int bytes = Layer::has_scale ? 4 : 2, tables = Layer::has_scale + Layer::has_bias;
  static constexpr Format format = Layer::has_scale ? Format::f32 : P::format;

  // `load(byte)` gives kCount terms from that byte of a buffer whose tables are `table_filters` long.
  template <int kCount, class Load>
  __device__ __forceinline__ static RunTerms<kCount> read(u32 filter, u32 table_filters, Load load) {
    RunTerms<kCount> terms = {};
    if constexpr (Layer::has_scale) terms.scales = unpack<format, kCount>(load(bytes * filter));
    if constexpr (Layer::has_bias)
      terms.biases = unpack<format, kCount>(load(bytes * (Layer::has_scale * table_filters + filter)));
    return terms;
  }

  template <int kCount>
  __device__ __forceinline__ static RunTerms<kCount> from_shared(Address buffer, u32 filter, u32 table_filters) {
    return read<kCount>(filter, table_filters, [=](u32 byte) { return load_shared<kCount * bytes>(buffer + byte); });
  }

  template <int kCount>
  __device__ __forceinline__ static RunTerms<kCount> from_global(const char* buffer, u32 filter) {
    return read<kCount>(filter, Layer::filters, [=](u32 byte) { return load_global<kCount * bytes>(buffer + byte); });
  }
};

// The epilogue of a run's i-th sum, but for a ReLU or ReLU6 at its end.
template <class Layer, int kCount>
__device__ __forceinline__ float before_relu(float sum, const RunTerms<kCount>& terms, int i, float residual) {
  if constexpr (Layer::has_scale) sum *= terms.scales.at[i];
  if constexpr (Layer::has_bias) sum += terms.biases.at[i];
  return Layer::apply(sum, residual);
}

// The ReLU or ReLU6 at the end, if there is one.
template <class Layer>
__device__ __forceinline__ float clamped(float value) {
  if constexpr (Layer::ends_in_relu) value = larger_or_nan(value, 0);
  return Layer::ends_at_six ? smaller_or_nan(value, 6) : value;
}

// Clamps and rounds two values. Where it can, rounding applies the ReLU at no cost, and the limit takes both at once.
template <class Layer>
__device__ __forceinline__ u32 round_pair(float low, float high) {
  if constexpr (!kRoundingClamps || (kOutBytes == 1 && Layer::ends_at_six))
    return narrow_pair<P::format, false>(clamped<Layer>(low), clamped<Layer>(high));
  const u32 pair = narrow_pair < P::format, Layer::ends_in_relu && kRoundingClamps > (low, high);
  constexpr u32 kSixes = P::format == Format::f16 ? 0x46004600 : 0x40C040C0;
  if constexpr (Layer::ends_at_six && kRoundingClamps && kOutBytes == 2)
    return smaller_of_each<P::format>(pair, kSixes);
  return pair;
}

// Turns the run's sums `first` and `first + 1` into two outputs. `residual` is unused if the epilogue has none.
template <class Layer, int kCount>
__device__ __forceinline__ u32 finish_pair(float low, float high, const RunTerms<kCount>& terms, int first,
                                           u32 residual) {
  const Floats<2> other = Layer::has_residual ? unpack<P::format, 2>(Packed<4>{{residual}}) : Floats<2>{};
  return round_pair<Layer>(before_relu<Layer>(low, terms, first, other.at[0]),
                           before_relu<Layer>(high, terms, first + 1, other.at[1]));
}

// The same for all four sums of a run, which are pairs from two neighbouring blocks of 8 columns.
template <class Layer>
__device__ __forceinline__ Outs<4> finish_four(const Sum* low, const Sum* high, const RunTerms<4>& terms,
                                               const Outs<4>& residual) {
  Floats<4> values = Layer::has_residual ? unpack<P::format, 4>(residual) : Floats<4>{};
#pragma unroll
  for (int i = 0; i < 4; ++i) values.at[i] = before_relu<Layer>((i < 2 ? low : high)[i % 2], terms, i, values.at[i]);
  if constexpr (kOutBytes == 1 && !Layer::ends_at_six) return pack<Layer::ends_in_relu>(values);
  Outs<4> outputs = {};
#pragma unroll
  for (int i = 0; i < 2; ++i)
    outputs.words[i * (kOutBytes - 1)] |= round_pair<Layer>(values.at[2 * i], values.at[2 * i + 1])
                                          << i * kOutBytes % 2 * 16;
  return outputs;
}
