#pragma once

#include "common/types.cuh"

// Loads four 8x8 matrices. Lanes 8m to 8m+7 give the addresses of matrix m's rows.
__device__ __forceinline__ void load_matrices(u32 (&matrices)[4], Address row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row));
}

// Stores two or four 8x8 matrices, addressed as in ldmatrix.
template <int kCount, bool kTransposed>
__device__ __forceinline__ void store_matrices(Address row, const u32 (&m)[4]) {
  if constexpr (kCount == 4 && kTransposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(m[0]),
                 "r"(m[1]), "r"(m[2]), "r"(m[3]));
  } else if constexpr (kCount == 4) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(m[0]), "r"(m[1]),
                 "r"(m[2]), "r"(m[3]));
  } else if constexpr (kTransposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(row), "r"(m[0]), "r"(m[1]));
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(row), "r"(m[0]), "r"(m[1]));
  }
}

// sums[16x8] += a[16x8] b[8x8]
__device__ __forceinline__ void mma_16x8x8(float (&sums)[4], u32 a_upper, u32 a_lower, u32 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a_upper), "r"(a_lower), "r"(b));
}

// sums[16x8] += a[16x16] b[16x8]
__device__ __forceinline__ void mma_16x8x16(float (&sums)[4], const u32 (&a)[4], u32 b_first, u32 b_second) {
  if constexpr (P::arch >= 80) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_first), "r"(b_second));
  } else {
    mma_16x8x8(sums, a[0], a[1], b_first);
    mma_16x8x8(sums, a[2], a[3], b_second);
  }
}
