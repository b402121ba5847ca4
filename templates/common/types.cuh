#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;

// The bits of an f16. Exported code includes no header, so it cannot use __half.
using Half = unsigned short;

// A byte address in shared memory.
using Address = u32;

// An element's offset in a tensor: 32 bits wherever that is enough.
using Index = P::Index;

// A CUtensorMap.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

// `kCount` consecutive halves that move in one access.
template <int kCount>
struct alignas(kCount < 2 ? 4 : 2 * kCount) Halves {
  u32 words[(kCount + 1) / 2];
};

__host__ __device__ constexpr int ceil_div(int value, int divisor) { return value / divisor + (value % divisor > 0); }

__host__ __device__ constexpr int smaller(int a, int b) { return a < b ? a : b; }

// The largest power of two, up to `most`, that divides `value`.
__host__ __device__ constexpr int alignment_of(int value, int most) { return smaller(value & -value, most); }

// Whether 0 <= value < end, in one comparison.
__device__ __forceinline__ bool within(int value, int end) { return u32(value) < u32(end); }
