#pragma once

#include "common/types.cuh"

// A count that follows the batch. A dynamic kernel is planned for `kMost`, and may be given less. In a fixed one the
// count is a constant expression, and as a base it takes no room, so the kernel's machine code shows no trace of it.
template <auto kMost, bool kVaries = P::dynamic_batch>
struct UpTo {
  decltype(kMost) count;
};
template <auto kMost>
struct UpTo<kMost, false> {
  static constexpr auto count = kMost;

  __device__ __forceinline__ UpTo(decltype(kMost)) {}
};

// The images of a call, or the rows of a GEMM's A.
using ImageCount = UpTo<P::batch>;
