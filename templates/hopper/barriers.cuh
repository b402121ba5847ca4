#pragma once

#include "ptx/barrier.cuh"

// A block has 16 hardware barriers, known by number. These are all that the kernel uses, besides the rings' mbarriers.
struct NamedBarrier {
  int id, threads;

  __device__ __forceinline__ void sync() const { named_sync(id, threads); }
  __device__ __forceinline__ void arrive() const { named_arrive(id, threads); }
};

inline constexpr int kWarpgroupThreads = 128;

// Every thread waits here until the rings' mbarriers are initialised.
__device__ __forceinline__ NamedBarrier start_barrier() {
  return {0, kWarpgroupThreads * (P::consumers + P::has_prologue) + P::producer_threads};
}

// Joins the threads of one consumer, the first or the second.
__device__ __forceinline__ NamedBarrier consumer_barrier(int consumer) { return {1 + consumer, kWarpgroupThreads}; }

// In ping-pong, a consumer waits here until the other one leaves the tensor cores to it.
__device__ __forceinline__ NamedBarrier turn_barrier(int consumer) { return {3 + consumer, 2 * kWarpgroupThreads}; }

// Both consumers have finished reading the rings.
__device__ __forceinline__ NamedBarrier rings_read_barrier() { return {5, 2 * kWarpgroupThreads}; }
