#pragma once

#include "common/partial_sums.cuh"
#include "hopper/consumer.cuh"

// Writes a share's sums to the workspace, straight from registers: a warp's stores fill whole sectors.
class Output {
 public:
  __device__ __forceinline__ Output(const Tensors& tensors, const Consumer& consumer)
      : partial_sums_(tensors.partial_sums), consumer_(consumer) {}

  __device__ __forceinline__ void begin(const Destination&) const {}

  __device__ __forceinline__ void write(const Sums& sums, const TermTable&, const Destination& to) const {
    const Consumer consumer{consumer_.index, opaque(consumer_.thread), consumer_.shared};
#pragma unroll
    for (int block = 0; block < P::m_tiles * P::n / 8; ++block) {
      const int m = block / (P::n / 8), j = block % (P::n / 8);
      consumer.for_each_run<kRun>(sums[m] + 4 * j, m, j, [&](u32 slot, u32 filter, Several<Sum, kRun> run, int) {
        store_partial_sums(partial_sums_, to.share, to.group, to.rows.pixel(OutputRows::row_of(slot)),
                           to.first_filter + filter, run);
      });
    }
  }

  __device__ __forceinline__ void finish() const {}

 private:
  static constexpr int kRun = P::pixels_on_m ? 2 : 1;
  Sum* partial_sums_;
  Consumer consumer_;
};
