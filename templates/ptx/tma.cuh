#pragma once

#include "common/geometry.cuh"
#include "ptx/tma_box.cuh"

__device__ __forceinline__ void prefetch_box(const TensorMap* map, Box box) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(map), "r"(box.x), "r"(box.y),
               "r"(box.z), "r"(box.w)
               : "memory");
}

// A box of the input, whose map has a fifth axis if the input has frames.
__device__ __forceinline__ void load_patch(Address to, const TensorMap* map, Address barrier, int channel, Place at) {
  if constexpr (P::volume) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to),
        "l"(map), "r"(barrier), "r"(channel), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.image)
        : "memory");
  } else {
    load_box<false>(to, map, barrier, {channel, at.x, at.y, at.image});
  }
}

// One cell of each of a run of windows. `at` is the corner of the first window.
template <bool kMulticast>
__device__ __forceinline__ void load_im2col(Address to, const TensorMap* map, Address barrier, int channel, Place at,
                                            Place cell) {
  if constexpr (P::volume) {
    static_assert(!kMulticast || !P::volume);
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
        "l"(map), "r"(barrier), "r"(channel), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.image), "h"(short(cell.x)),
        "h"(short(cell.y)), "h"(short(cell.z))
        : "memory");
  } else if constexpr (kMulticast) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8}, 3;" ::"r"(to),
        "l"(map), "r"(barrier), "r"(channel), "r"(at.x), "r"(at.y), "r"(at.image), "h"(short(cell.x)),
        "h"(short(cell.y))
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
        "l"(map), "r"(barrier), "r"(channel), "r"(at.x), "r"(at.y), "r"(at.image), "h"(short(cell.x)),
        "h"(short(cell.y))
        : "memory");
  }
}

// Only for an input without frames.
__device__ __forceinline__ void prefetch_im2col(const TensorMap* map, int channel, Place at, Place cell) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global.im2col [%0, {%1, %2, %3, %4}], {%5, %6};" ::"l"(map),
               "r"(channel), "r"(at.x), "r"(at.y), "r"(at.image), "h"(short(cell.x)), "h"(short(cell.y))
               : "memory");
}
