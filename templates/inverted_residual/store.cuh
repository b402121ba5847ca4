#pragma once

#include "fused/partial_moments.cuh"
#include "fused/store_moment.cuh"
#include "inverted_residual/depthwise.cuh"

// Without a projection, the depthwise outputs are stored, and perhaps summed for their mean.
class Output {
 public:
  __device__ __forceinline__ Output(const Tensors& tensors, Address shared, const BlockTile& tile)
      : tensors_(tensors), shared_(shared), tile_(tile) {}

  __device__ __forceinline__ void request_constants(int) const {}

  __device__ __forceinline__ void convolve(int chunk, Address patch) const {
    const int channel = chunk * P::chunk_channels + threadIdx.x % kLanes * 2;
    if (!is_channel(channel)) return;
    char* const corner = tensors_.output + 2 * ((long long)tile_.output_pixel(0, 0) * Depthwise::filters + channel);
    Floats<2> sums = {};
    convolve_chunk(stage_of(shared_, chunk), patch, [&](int y, int x, float low, float high) {
      const u32 pair = round_pair<Depthwise>(low, high);
      if (tile_.output_pixel(y, x) < 0) return;
      store_global<4>(corner + 2 * (Index(y) * Depthwise::out_width + x) * Depthwise::filters, {{pair}});
      sums.at[0] += clamped<Depthwise>(low);
      sums.at[1] += clamped<Depthwise>(high);
    });
    if constexpr (P::has_mean) {
      store_shared<8>(shared_ + P::result_offset + 8 * threadIdx.x,
                      {{__float_as_uint(sums.at[0]), __float_as_uint(sums.at[1])}});
    }
  }

  // Adds up the slots' sums. The block must sync between `convolve` and this.
  __device__ __forceinline__ void add_chunk(int chunk) const {
    const int channel = chunk * P::chunk_channels + threadIdx.x;
    if (!P::has_mean || threadIdx.x >= P::chunk_channels || channel >= Depthwise::filters) return;
    float sum = 0;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot)
      sum += load_shared_floats<1>(shared_ + P::result_offset + 4 * (slot * P::chunk_channels + threadIdx.x)).at[0];
    const long long index = (long long)tile_.number * Depthwise::filters + channel;
    if constexpr (kImageTiles == 1) {
      store_moment(tensors_.mean, index, sum / (Depthwise::out_height * Depthwise::out_width));
    } else {
      reinterpret_cast<PartialMoments*>(tensors_.partial_moments)[index] = {0, 0, sum, 0};
    }
  }

  __device__ __forceinline__ void finish() const {}

 private:
  const Tensors& tensors_;
  Address shared_;
  const BlockTile& tile_;
};
