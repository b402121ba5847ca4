#pragma once

#include "common/prologue.cuh"
#include "fused/partial_moments.cuh"
#include "fused/store_moment.cuh"
#include "ptx/memory.cuh"

// Merges the parts of each image in a fixed order. `lanes` neighbouring threads share a channel.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  const u32 lane = threadIdx.x % P::lanes;
  const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const long long index = min(thread / P::lanes, P::batch * (long long)P::filters - 1);
  const PartialMoments* parts = reinterpret_cast<const PartialMoments*>(tensors.partial_moments) +
                                index / P::filters * P::image_parts * P::filters + index % P::filters;
  wait_for_inputs();
  const float shift = P::with_variance ? parts[0].shift : 0;
  float sum = 0, squares = 0;
#pragma unroll 8
  for (u32 i = lane; i < P::image_parts; i += P::lanes) {
    const PartialMoments part = parts[(long long)i * P::filters];
    const float distance = part.shift - shift;
    sum += part.sum + part.count * distance;
    squares += part.squares + distance * (2 * part.sum + part.count * distance);
  }
#pragma unroll
  for (int other = 1; other < smaller(P::lanes, 32); other *= 2) {
    sum += __shfl_xor_sync(~0u, sum, other);
    squares += __shfl_xor_sync(~0u, squares, other);
  }
  if constexpr (P::lanes > 32) {
    const Address own = shared + threadIdx.x / 32 * 8;
    if (lane % 32 == 0) store_shared<8>(own, {{__float_as_uint(sum), __float_as_uint(squares)}});
    __syncthreads();
#pragma unroll
    for (int warp = 1; warp < P::lanes / 32 && lane == 0; ++warp) {
      const Floats<2> other = load_shared_floats<2>(own + 8 * warp);
      sum += other.at[0], squares += other.at[1];
    }
  }
  if (lane != 0 || thread / P::lanes != index) return;
  const float distance = sum / P::image_pixels;
  store_moment(tensors.mean, index, shift + distance);
  if constexpr (P::with_variance) {
    store_moment(tensors.variance, index, larger_or_nan(squares / P::image_pixels - distance * distance, 0));
  }
}
