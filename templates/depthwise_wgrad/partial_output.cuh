#pragma once

#include "common/partial_sums.cuh"

__device__ __forceinline__ void store_total(const Tensors& tensors, u32 share, int group, int pixel, int filter,
                                            Sum total) {
  store_partial_sums<1>(tensors.partial_sums, share, group, pixel, filter, {{total}});
}
