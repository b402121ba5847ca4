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

// The same with a in registers.
__device__ __forceinline__ void wgmma_from_registers(Sum (&d)[P::n / 2], const u32 (&a)[4], u64 b, bool accumulate) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %$AFTER_SUMS_5, 0; wgmma.mma_async.sync.aligned.$WGMMA_SHAPE$DEPTH.$TYPES "
      "{$SUM_SLOTS}, {%$AFTER_SUMS_0, %$AFTER_SUMS_1, %$AFTER_SUMS_2, %$AFTER_SUMS_3}, %$AFTER_SUMS_4, "
      "p$REGISTER_OPTIONS;}"
      : $SUM_OPERANDS
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(accumulate)));
}

// d[64 x 64] += a[64 x 16] b[16 x 64] for 16-bit operands, with a in registers and b stored as 16 rows of 64 columns.
__device__ __forceinline__ void wgmma_64_columns(float (&d)[32], const u32 (&a)[4], u64 b) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, 1, 0; wgmma.mma_async.sync.aligned.m64n64k16.$TYPES "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "{%32, %33, %34, %35}, %36, p, 1, 1, 1;}"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7]), "+f"(d[8]),
        "+f"(d[9]), "+f"(d[10]), "+f"(d[11]), "+f"(d[12]), "+f"(d[13]), "+f"(d[14]), "+f"(d[15]), "+f"(d[16]),
        "+f"(d[17]), "+f"(d[18]), "+f"(d[19]), "+f"(d[20]), "+f"(d[21]), "+f"(d[22]), "+f"(d[23]), "+f"(d[24]),
        "+f"(d[25]), "+f"(d[26]), "+f"(d[27]), "+f"(d[28]), "+f"(d[29]), "+f"(d[30]), "+f"(d[31])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}
