#pragma once

#include "hopper/consumer.cuh"

// Writes a channels-first output straight from registers, in which neighbouring pixels are in neighbouring threads.
class Output {
 public:
  __device__ __forceinline__ Output(const Tensors& tensors, const Consumer& consumer)
      : tensors_(tensors), consumer_(consumer) {}

  __device__ __forceinline__ void begin(const Destination&) const {}

  __device__ __forceinline__ void write(const Sums& sums, const TermTable& table, const Destination& to) const {
    const Consumer consumer{consumer_.index, opaque(consumer_.thread), consumer_.shared};
    consumer.sync();
#pragma unroll
    for (int block = 0; block < P::m_tiles * P::n / 8; ++block) {
      const int m = block / (P::n / 8), j = block % (P::n / 8);
      const BlockTerms terms = table.of_block(m, j);
      consumer.for_each_run<1>(sums[m] + 4 * j, m, j, [&](u32 slot, u32 column, Several<Sum, 1> run, int first) {
        const Index pixel = to.rows.pixel(OutputRows::row_of(slot));
        const int filter = to.first_filter + column;
        if (pixel >= 0 && filter < kGroupFilters) {
          store_outputs(tensors_, output_offset(to.group, pixel, filter), run, terms.of<1>(first));
        }
      });
    }
    consumer.sync();
  }

  __device__ __forceinline__ void finish() const {}

 private:
  const Tensors& tensors_;
  Consumer consumer_;
};
