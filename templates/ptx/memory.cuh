#pragma once

#include "common/types.cuh"

// Hides that a value never changes. Otherwise the compiler works out addresses ahead of the loop, and spills them.
__device__ __forceinline__ u32 opaque(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Hides how a pointer was made, so that constants added to it become immediate offsets and not new 64-bit sums.
__device__ __forceinline__ const Element* as_base(const Element* pointer) {
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

template <int kBytes>
__device__ __forceinline__ Packed<kBytes> load_shared(Address from) {
  Packed<kBytes> value;
  u32* w = value.words;
  if constexpr (kBytes == 16) {
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(from));
  } else if constexpr (kBytes == 8) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "r"(from));
  } else if constexpr (kBytes == 4) {
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(w[0]) : "r"(from));
  } else if constexpr (kBytes == 2) {
    asm volatile("ld.shared.u16 %0, [%1];" : "=r"(w[0]) : "r"(from));
  } else {
    asm volatile("ld.shared.u8 %0, [%1];" : "=r"(w[0]) : "r"(from));
  }
  return value;
}

template <int kBytes>
__device__ __forceinline__ void store_shared(Address to, const Packed<kBytes>& value) {
  const u32* w = value.words;
  if constexpr (kBytes == 16) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
  } else if constexpr (kBytes == 8) {
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(w[0]), "r"(w[1]));
  } else if constexpr (kBytes == 4) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(w[0]));
  } else if constexpr (kBytes == 2) {
    asm volatile("st.shared.u16 [%0], %1;" ::"r"(to), "r"(w[0]));
  } else {
    asm volatile("st.shared.u8 [%0], %1;" ::"r"(to), "r"(w[0]));
  }
}

template <int kCount>
__device__ __forceinline__ Floats<kCount> load_shared_floats(Address from) {
  const Packed<4 * kCount> bits = load_shared<4 * kCount>(from);
  Floats<kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) values.at[i] = __uint_as_float(bits.words[i]);
  return values;
}

__device__ __forceinline__ void store_shared_float(Address to, float value) {
  store_shared<4>(to, {{__float_as_uint(value)}});
}

template <int kBytes>
__device__ __forceinline__ Packed<kBytes> load_global(const void* from) {
  if constexpr (kBytes == 1) {
    return {{*static_cast<const unsigned char*>(from)}};
  } else if constexpr (kBytes == 2) {
    return {{*static_cast<const unsigned short*>(from)}};
  } else {
    return *static_cast<const Packed<kBytes>*>(from);
  }
}

template <int kBytes>
__device__ __forceinline__ void store_global(void* to, const Packed<kBytes>& value) {
  if constexpr (kBytes == 1) {
    *static_cast<unsigned char*>(to) = value.words[0];
  } else if constexpr (kBytes == 2) {
    *static_cast<unsigned short*>(to) = value.words[0];
  } else {
    *static_cast<Packed<kBytes>*>(to) = value;
  }
}
