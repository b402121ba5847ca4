#pragma once

#include "common/geometry.cuh"

// When blocks share a reduction through the workspace, each share has a copy of the output there, of unfinished sums.
// A later launch adds them. This writes up to `kCount` sums of neighbouring filters.
template <int kCount>
__device__ __forceinline__ void store_partial_sums(Sum* partial_sums, u32 share, int group, Index pixel, int filter,
                                                   const Several<Sum, kCount>& sums) {
  if (pixel < 0 || filter >= P::group_filters) return;
  Sum* to = partial_sums + u64(share) * P::outputs +
            repitched<P::output_pitch, P::output_run>(output_offset(group, pixel, filter));
  if (P::group_filters % kCount == 0) {
    struct alignas(4 * kCount) Aligned : Several<Sum, kCount> {};
    *reinterpret_cast<Aligned*>(to) = {sums};
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (filter + i < P::group_filters) to[i] = sums.at[i];
    }
  }
}
