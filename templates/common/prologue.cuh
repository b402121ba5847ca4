#pragma once

#include "common/batch.cuh"
#include "ptx/grid.cuh"

// The blocks that start first each ask L2 for an equal part of a tensor's first `kBytes`. With `kClipped`, it may
// have only `size` of them.
template <int kBytes, bool kClipped = false>
__device__ __forceinline__ void prefetch_share(const void* tensor, long long size = 0) {
  if constexpr (kBytes > 0) {
    constexpr int kShare = ceil_div(kBytes, P::prefetching_blocks * 512) * 512;
    const int bytes = kClipped && size < kBytes ? int(size) & ~15 : kBytes;
    const u32 block = blockIdx.x + blockIdx.y * gridDim.x;
    if (block < ceil_div(bytes, kShare)) {
      prefetch_to_l2(static_cast<const char*>(tensor) + block * kShare, smaller(kShare, bytes - block * kShare));
    }
  }
}

// With dependent launch this kernel starts while the one before it still runs. It may prefetch by then: a prefetch
// returns no data, and L2 is coherent, so a later write replaces what was fetched.
__device__ __forceinline__ void prefetch_inputs(const Tensors& tensors) {
  if constexpr (P::dependent_launch) {
    if (threadIdx.x + threadIdx.y + threadIdx.z == 0) {
      prefetch_share<P::prefetch_weight_bytes>(tensors.weights);
      prefetch_share<P::prefetch_input_bytes, P::varies>(tensors.input,
                                                         1LL * images_of(tensors) * P::input_image_bytes);
      prefetch_share<P::prefetch_bias_bytes>(tensors.bias);
    }
  }
}

// Before this, a thread must not write global memory, and may read only constants.
//
// A kernel that runs beside the previous one shares no tensor with it. All kernels before that one are complete, since
// it let this one start only after its own wait.
__device__ __forceinline__ void wait_for_inputs() {
  if constexpr (P::dependent_launch) {
    P::beside_previous ? acquire_global_memory() : wait_for_previous_kernel();
    // Any sooner, and a chain of short kernels piles up on whichever multiprocessors have room.
    let_next_kernel_start();
  }
}
