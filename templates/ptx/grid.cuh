#pragma once

#include "common/types.cuh"

__device__ __forceinline__ void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }

__device__ __forceinline__ void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// Later loads do not take old lines from the multiprocessor's own cache.
__device__ __forceinline__ void acquire_global_memory() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// A hint that returns no data. `from` and `bytes` are multiples of 16.
__device__ __forceinline__ void prefetch_to_l2(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

__device__ __forceinline__ void prefetch_to_l1(const void* from) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(from));
}
