#pragma once

#include "common/types.cuh"

// Loads two or four matrices of 8 rows of 16 bytes. Lanes 8m to 8m+7 give the addresses of matrix m's rows.
template <int kCount = 4, bool kTransposed = false>
__device__ __forceinline__ void load_matrices(u32 (&m)[4], Address row) {
  if constexpr (kCount == 4 && kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(row));
  } else if constexpr (kCount == 4) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(row));
  } else if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(m[0]), "=r"(m[1]) : "r"(row));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(m[0]), "=r"(m[1]) : "r"(row));
  }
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

// sums[16x8] += a[16x8] b[8x8], in f16 or bf16
__device__ __forceinline__ void mma_16x8x8(float (&sums)[4], u32 a_upper, u32 a_lower, u32 b) {
  if constexpr (P::format == Format::bf16) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a_upper), "r"(a_lower), "r"(b));
  } else {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a_upper), "r"(a_lower), "r"(b));
  }
}

// sums[16x8] += a[16 rows of 32 bytes] b[8 rows of 32 bytes]. The sums are float, int for s8, or pairs of f16.
template <class Total, int kCount>
__device__ __forceinline__ void mma_16x8(Total (&sums)[kCount], const u32 (&a)[4], u32 b_first, u32 b_second) {
  if constexpr (P::arch >= 80 && kCount == 2) {
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
        : "+r"(sums[0]), "+r"(sums[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_first), "r"(b_second));
  } else if constexpr (P::arch >= 80) {
    asm("mma.sync.aligned.m16n8$DEPTH.row.col.$TYPES.$TOTAL {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+$SUM"(sums[0]), "+$SUM"(sums[1]), "+$SUM"(sums[2]), "+$SUM"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_first), "r"(b_second));
  } else {
    // Turing's instructions are half as deep, and for s8 also half as tall.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 upper = a[2 * half], lower = a[2 * half + 1], b = half == 0 ? b_first : b_second;
      if constexpr (kCount == 2) {
        asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
            : "+r"(sums[0]), "+r"(sums[1])
            : "r"(upper), "r"(lower), "r"(b));
      } else if constexpr (P::format == Format::s8) {
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%4}, {%6}, {%0, %1};"
            "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2, %3}, {%5}, {%6}, {%2, %3};"
            : "+$SUM"(sums[0]), "+$SUM"(sums[1]), "+$SUM"(sums[2]), "+$SUM"(sums[3])
            : "r"(upper), "r"(lower), "r"(b));
      } else {
        mma_16x8x8(sums, upper, lower, b);
      }
    }
  }
}
