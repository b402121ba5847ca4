#pragma once

#include "ptx/memory.cuh"

// Copies `kBytes`, or writes zeros unless `valid`: asynchronously where the GPU can.
template <int kBytes>
__device__ __forceinline__ void copy_or_zero(Address to, const void* from, bool valid) {
  const int bytes_read = valid ? kBytes : 0;
  if constexpr (P::arch < 80 || kBytes < 4) {
    store_shared<kBytes>(to, valid ? load_global<kBytes>(from) : Packed<kBytes>{});
  } else if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes_read));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes), "r"(bytes_read));
  }
}

__device__ __forceinline__ void commit_copies() {
  if constexpr (P::arch >= 80) asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until at most `kPending` of this thread's committed groups are unfinished.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  if constexpr (P::arch >= 80) asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ __forceinline__ void finish_copies() {
  commit_copies();
  wait_for_copies<0>();
}

// Arrives at the barrier once this thread's copies so far have landed.
__device__ __forceinline__ void arrive_after_copies(Address barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}
