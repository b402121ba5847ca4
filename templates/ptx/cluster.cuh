#pragma once

#include "common/types.cuh"

// The same place in the shared memory of the cluster's block `rank`.
__device__ __forceinline__ Address in_block(Address local, int rank) {
  Address remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(local), "r"(rank));
  return remote;
}

// Relaxed: it publishes no data, which spares a GPU-wide fence.
__device__ __forceinline__ void cluster_sync() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ void arrive_remote(Address remote_barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(remote_barrier) : "memory");
}

// Writes four words to another block, and counts their bytes on a barrier there.
__device__ __forceinline__ void send_words(Address remote, const Packed<16>& value, Address remote_barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(remote),
      "r"(value.words[0]), "r"(value.words[1]), "r"(value.words[2]), "r"(value.words[3]), "r"(remote_barrier)
      : "memory");
}

// Waits for a barrier's first phase, and for what other blocks sent with it.
__device__ __forceinline__ void wait_for_delivery(Address barrier) {
  u32 done;
  do {
    asm volatile(
        "{.reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
        : "=r"(done)
        : "r"(barrier)
        : "memory");
  } while (!done);
}
