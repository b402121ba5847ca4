#pragma once

#include "ptx/convert.cuh"

// Zero without a bias, and past the last filter.
__device__ __forceinline__ float load_bias(const Tensors& tensors, int filter) {
  return P::has_bias && filter < P::filters ? to_float(tensors.bias[filter]) : 0.0f;
}

// Turns two sums into two packed outputs.
__device__ __forceinline__ u32 finish_pair(float low, float high, float low_bias, float high_bias) {
  return P::has_bias ? to_halves<P::relu>(low + low_bias, high + high_bias) : to_halves<P::relu>(low, high);
}
