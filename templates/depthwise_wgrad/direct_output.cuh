#pragma once

#include "common/epilogue.cuh"

__device__ __forceinline__ void store_total(const Tensors& tensors, u32 /*share*/, int group, int pixel, int filter,
                                            Sum total) {
  store_outputs<1>(tensors, output_offset(group, pixel, filter), {{total}},
                   {{load_terms(tensors, group, filter).widened()}});
}
