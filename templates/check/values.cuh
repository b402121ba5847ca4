// What the checking kernels share. The host puts `struct Shape` first, then these files. Nothing here is used by a
// kernel family, so that no mistake can be made on both sides of a comparison.

using i64 = long long;
using u64 = unsigned long long;
using Half = unsigned short;

template <int kCount>
struct alignas(sizeof(Half) * kCount) Halves {
  Half at[kCount];
};

__device__ inline float to_float(Half bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline Half to_half(float value) {
  Half bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ inline i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline i64 thread_count() { return i64(gridDim.x) * blockDim.x; }

// The faults found in one buffer; src/profiler/tally.hpp reads it. A sample is an index above 16 bits of value,
// so that one atomicMax keeps the two together. The first samples are inverted, so that zero is where all fields start.
struct Tally {
  u64 faults;
  u64 nans;
  u64 first_got, first_wanted;
  u64 last_got, last_wanted;
  u64 checksum;

  // A thread notes its own faults in rising order.
  __device__ void note(i64 index, Half got, Half wanted) {
    last_got = u64(index) << 16 | got;
    last_wanted = u64(index) << 16 | wanted;
    if (faults++ == 0) first_got = ~last_got, first_wanted = ~last_wanted;
    nans += (got & 0x7FFF) > 0x7C00;
  }

  __device__ void add_faults_to(Tally* total) const {
    if (faults == 0) return;
    atomicAdd(&total->faults, faults);
    atomicAdd(&total->nans, nans);
    atomicMax(&total->first_got, first_got);
    atomicMax(&total->first_wanted, first_wanted);
    atomicMax(&total->last_got, last_got);
    atomicMax(&total->last_wanted, last_wanted);
  }
};

// Every thread of the warp must call this.
template <typename Number>
__device__ void add_over_warp(Number* total, Number value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(total, value);
}
