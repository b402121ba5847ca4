#pragma once

#include "common/types.cuh"

__device__ __forceinline__ void prefetch_map(const TensorMap* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// Where a box starts in a map of four axes, innermost first.
struct Box {
  int x, y, z, w;
};

// With `kMulticast`, the box lands in both blocks of the cluster and counts on the barrier in each.
template <bool kMulticast>
__device__ __forceinline__ void load_box(Address to, const TensorMap* map, Address barrier, Box box) {
  if constexpr (kMulticast) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1, {%3, %4, %5, %6}], [%2], 3;" ::"r"(to),
        "l"(map), "r"(barrier), "r"(box.x), "r"(box.y), "r"(box.z), "r"(box.w)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
        "l"(map), "r"(barrier), "r"(box.x), "r"(box.y), "r"(box.z), "r"(box.w)
        : "memory");
  }
}

// From a map of five axes, of which the box covers the middle three.
__device__ __forceinline__ void load_box_5d(Address to, const TensorMap* map, Address barrier, int inner, int outer) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %5, %5, %5, %4}], [%2];" ::"r"(to),
      "l"(map), "r"(barrier), "r"(inner), "r"(outer), "r"(0)
      : "memory");
}

__device__ __forceinline__ u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// Only stores that need a cache policy carry one: even the neutral policy costs time.
__device__ __forceinline__ void store_box(const TensorMap* map, Address from, Box box) {
  if constexpr (P::stream_output) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group.L2::cache_hint "
        "[%0, {%2, %3, %4, %5}], [%1], %6;" ::"l"(map),
        "r"(from), "r"(box.x), "r"(box.y), "r"(box.z), "r"(box.w), "l"(evict_first())
        : "memory");
  } else {
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];" ::"l"(map),
                 "r"(from), "r"(box.x), "r"(box.y), "r"(box.z), "r"(box.w)
                 : "memory");
  }
}

__device__ __forceinline__ void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until at most `kPending` of this thread's committed stores still read shared memory.
template <int kPending>
__device__ __forceinline__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}
