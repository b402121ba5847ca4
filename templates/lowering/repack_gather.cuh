#pragma once

#include "common/pieces.cuh"
#include "lowering/repack_side.cuh"

// For a copy whose sides run along the same axis. Neighbouring threads store neighbouring vectors, and each collects
// its own with loads as wide as the source allows; L1 serves the narrow ones.
template <int kCopy>
__device__ __forceinline__ void gather_vectors(const char* from, const Destination& to, u32 block, int images) {
  using From = Side<kCopy, 0>;
  using To = Side<kCopy, 1>;
  typename To::Point points[To::rounds];
  Packed<To::vector_bytes> values[To::rounds];
  bool exists[To::rounds];
#pragma unroll
  for (int round = 0; round < To::rounds; ++round) {
    const Count first = ((Count(block) * To::rounds + round) * P::threads + threadIdx.x) * To::vector;
    exists[round] = first < To::elements_in(images);
    points[round] = To::template moved<To::rank>({}, first);
    values[round] = joined<To::vector_bytes, From::vector_bytes>([&](int piece) {
      const auto point = To::template moved<To::vector_axes>(points[round], Count(piece * From::vector));
      return From::load(from, point, exists[round]);
    });
  }
#pragma unroll
  for (int round = 0; round < To::rounds; ++round) To::store(to, points[round], exists[round], values[round]);
}
