#pragma once

#include "common/types.cuh"

// Describes a matrix in shared memory to wgmma. `depth_stride` separates the two 8-deep halves of an unswizzled matrix,
// or the panels of a transposed one. `group_stride` separates groups of eight rows. A swizzle follows the address bits,
// so any row may come first.
__device__ __forceinline__ u64 describe_matrix(Address start, u32 depth_stride, u32 group_stride, int swizzle_bytes) {
  const u64 swizzle = swizzle_bytes == 128 ? 1 : swizzle_bytes == 64 ? 2 : swizzle_bytes == 32 ? 3 : 0;
  return (start & 0x3FFFF) >> 4 | depth_stride >> 4 << 16 | u64(group_stride >> 4) << 32 | swizzle << 62;
}

// The address is in the low word, which never carries.
__device__ __forceinline__ u64 moved(u64 descriptor, u32 bytes) {
  return descriptor >> 32 << 32 | (u32(descriptor) + bytes / 16);
}

__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ __forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
__device__ __forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from reading sums ahead of the wait for them.
template <int kCount>
__device__ __forceinline__ void pin(Sum (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+$SUM"(sums[i])::"memory");
}

template <int kRegisters>
__device__ __forceinline__ void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// d[64 x n] = a[64 rows of 32 bytes] b[n rows of 32 bytes] (+ d if `accumulate`), both operands in shared memory.
__device__ __forceinline__ void wgmma(Sum (&d)[P::n / 2], u64 a, u64 b, bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %$AFTER_SUMS_2, 0; wgmma.mma_async.sync.aligned.$WGMMA_SHAPE$DEPTH.$TYPES "
      "{$SUM_SLOTS}, %$AFTER_SUMS_0, %$AFTER_SUMS_1, p$WGMMA_OPTIONS;}"
      : $SUM_OPERANDS
      : "l"(a), "l"(b), "r"(int(accumulate)));
}

// The same for 16-bit operands, with a in registers.
__device__ __forceinline__ void wgmma_from_registers(float (&d)[P::n / 2], const u32 (&a)[4], u64 b, bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %$AFTER_SUMS_5, 0; wgmma.mma_async.sync.aligned.$WGMMA_SHAPE$DEPTH.$TYPES "
      "{$SUM_SLOTS}, {%$AFTER_SUMS_0, %$AFTER_SUMS_1, %$AFTER_SUMS_2, %$AFTER_SUMS_3}, %$AFTER_SUMS_4, p, 1, 1, 0;}"
      : $SUM_OPERANDS
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(accumulate)));
}
