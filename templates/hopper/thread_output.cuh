#pragma once

#include "common/row_store.cuh"
#include "hopper/panel.cuh"

// Stores panels with ordinary instructions: for plain kernels, and for filter counts that TMA cannot address.
class Output {
 public:
  __device__ __forceinline__ Output(const Tensors& tensors, const Consumer& consumer)
      : output_(tensors.output), consumer_(consumer) {}

  __device__ __forceinline__ void write(const Sums& sums, const BiasTable& biases, const OutputRows& rows,
                                        int first_filter) {
    const Address buffer = panel_buffer(consumer_, 0);
    claim_panels();
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      consumer_.sync();
      write_panel(buffer, panel, sums, biases, consumer_);
      consumer_.sync();
      store_rows<OutputRows::kCount, smaller(P::panel_filters, P::filters), 128>(
          output_, first_filter + panel * P::panel_filters, P::filters, opaque(consumer_.thread),
          [&](u32 row, u32 column) { return buffer + swizzled<2 * P::panel_filters>(row, column); },
          [&](u32 row) { return rows.pixel(row); });
    }
  }

  __device__ __forceinline__ void finish() const {}

 private:
  Half* output_;
  Consumer consumer_;
};
