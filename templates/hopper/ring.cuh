#pragma once

#include "ptx/barrier.cuh"
#include "ptx/cluster.cuh"

// A circle of stages in shared memory, and one thread's place in it. Each stage has a barrier that says it is full
// and one that says it is empty. With `kMulticast`, both blocks of the cluster fill it, so both must have emptied it.
template <int kStages, int kStageBytes, int kDataOffset, int kBarrierOffset, bool kMulticast, bool kRefilled>
class Ring {
 public:
  __device__ __forceinline__ explicit Ring(Address shared) : shared_(shared) {}

  // A ring that is filled only once needs no empty barriers.
  __device__ __forceinline__ void init(int filling_threads, int reading_warps) const {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      init_barrier(full_barrier(stage), filling_threads);
      if constexpr (kRefilled) init_barrier(empty_barrier(stage), reading_warps * (kMulticast ? 2 : 1));
    }
  }

  __device__ __forceinline__ u32 stage() const { return stage_; }
  __device__ __forceinline__ Address data() const { return shared_ + kDataOffset + stage_ * kStageBytes; }
  __device__ __forceinline__ Address full() const { return full_barrier(stage_); }
  __device__ __forceinline__ void wait_until_full() const { wait_for_phase(full(), phase_); }
  __device__ __forceinline__ void wait_until_empty() const {
    if constexpr (kRefilled) wait_for_phase(empty_barrier(stage_), phase_ ^ 1);
  }

  // Called by every thread of a warp that has finished reading the stage.
  __device__ __forceinline__ void release(u32 stage, u32 lane) const {
    if constexpr (kRefilled && kMulticast) {
      if (lane < 2) arrive_remote(in_block(empty_barrier(stage), lane));
    } else if constexpr (kRefilled) {
      if (lane == 0) arrive(empty_barrier(stage));
    }
  }

  __device__ __forceinline__ void advance(u32 count = 1) {
    stage_ += count % kStages;
    phase_ ^= count / kStages % 2;
    if (stage_ >= kStages) {
      stage_ -= kStages;
      phase_ ^= 1;
    }
  }

  // A block must not leave while the other's releases are still on their way to it.
  __device__ __forceinline__ void wait_until_drained() {
    if constexpr (kMulticast && kRefilled) {
#pragma unroll 1
      for (int stage = 0; stage < kStages; ++stage, advance()) wait_until_empty();
    }
  }

  __device__ __forceinline__ void rewind() { stage_ = phase_ = 0; }

 private:
  __device__ __forceinline__ Address full_barrier(u32 stage) const { return shared_ + kBarrierOffset + 16 * stage; }
  __device__ __forceinline__ Address empty_barrier(u32 stage) const { return full_barrier(stage) + 8; }

  Address shared_;
  u32 stage_ = 0, phase_ = 0;
};
