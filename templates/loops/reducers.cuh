#pragma once

#include "common/math.cuh"
#include "common/types.cuh"

// A reducer holds what one thread has seen of one row. `of` makes one from a few values, `merge` takes in another, and
// one that is constructed from nothing has seen nothing.

template <class Value>
struct SumOf {
  Value total = 0;

  template <int kCount>
  __device__ __forceinline__ static SumOf of(const Several<Value, kCount>& values) {
    SumOf sum{values.at[0]};
#pragma unroll
    for (int i = 1; i < kCount; ++i) sum.total += values.at[i];
    return sum;
  }
  __device__ __forceinline__ void merge(const SumOf& other) { total += other.total; }
  __device__ __forceinline__ Value result() const { return total; }
};

// The largest value or, without `kLargest`, the smallest.
template <class Value, bool kLargest>
struct ExtremeOf {
  static constexpr bool kIsReal = Value(0.5f) != 0;
  Value extreme = identity();

  // A function, since nvcc shows a member's initializer to the host compiler too.
  __device__ __forceinline__ static Value identity() {
    constexpr long long kMost = ~0ull >> (65 - 8 * sizeof(Value));
    return kIsReal ? Value(__uint_as_float(kLargest ? 0xFF800000 : 0x7F800000)) : Value(kLargest ? -kMost - 1 : kMost);
  }

  template <int kCount>
  __device__ __forceinline__ static ExtremeOf of(const Several<Value, kCount>& values) {
    ExtremeOf found{values.at[0]};
#pragma unroll
    for (int i = 1; i < kCount; ++i) found.merge({values.at[i]});
    return found;
  }
  __device__ __forceinline__ void merge(const ExtremeOf& other) {
    if constexpr (kIsReal) {
      extreme = kLargest ? larger_or_nan(extreme, other.extreme) : smaller_or_nan(extreme, other.extreme);
    } else if (kLargest == (other.extreme > extreme)) {
      extreme = other.extreme;
    }
  }
  __device__ __forceinline__ Value result() const { return extreme; }
};

// Keeps the squares about the mean, and merges as Chan, Golub and LeVeque do. E[x^2] - E[x]^2 would cancel.
struct VarianceOf {
  float count = 0, mean = 0, squares = 0;

  template <int kCount>
  __device__ __forceinline__ static VarianceOf of(const Floats<kCount>& values) {
    VarianceOf found{kCount, SumOf<float>::of(values).total * (1.0f / kCount), 0};
#pragma unroll
    for (int i = 0; i < kCount; ++i) found.squares += (values.at[i] - found.mean) * (values.at[i] - found.mean);
    return found;
  }
  __device__ __forceinline__ void merge(const VarianceOf& other) {
    const float total = count + other.count, distance = other.mean - mean;
    const float share = count == 0 ? 1.0f : other.count * approximate_reciprocal(total);
    squares += other.squares + distance * (count * share) * distance;
    mean += distance * share;
    count = total;
  }
  __device__ __forceinline__ float result() const { return squares / count; }
};

template <class Value>
struct ArgmaxOf {
  long long position = 0x7FFFFFFFFFFFFFFF;
  ExtremeOf<Value, true> largest;

  template <int kCount>
  __device__ __forceinline__ static ArgmaxOf of(const Several<Value, kCount>& values,
                                                const Several<long long, kCount>& positions) {
    ArgmaxOf found{positions.at[0], {values.at[0]}};
#pragma unroll
    for (int i = 1; i < kCount; ++i) found.merge({positions.at[i], {values.at[i]}});
    return found;
  }
  __device__ __forceinline__ void merge(const ArgmaxOf& other) {
    const Value ours = largest.extreme, theirs = other.largest.extreme;
    const bool ties = theirs == ours || (theirs != theirs && ours != ours);
    if (ties ? other.position < position : theirs > ours || theirs != theirs) *this = other;
  }
  __device__ __forceinline__ long long result() const { return position; }
};
