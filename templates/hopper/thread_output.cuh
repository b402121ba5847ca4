#pragma once

#include "hopper/panel.cuh"

// Stores panels with ordinary instructions: for plain kernels, and for outputs that TMA cannot address.
class Output {
 public:
  __device__ __forceinline__ Output(const Tensors& tensors, const Consumer& consumer)
      : tensors_(tensors), consumer_(consumer) {}

  __device__ __forceinline__ void begin(const Destination& to) const {
    if constexpr (kEarlyResidual) request_panels(consumer_, to, tensors_.residual);
  }

  __device__ __forceinline__ void write(const Sums& sums, const TermTable& terms, const Destination& to) const {
    claim_panels();
#pragma unroll
    for (int index = 0; index < kPanels; ++index) {
      const Panel panel(consumer_, to, index, index % P::panel_buffers);
      fill_panel(panel, consumer_, sums, terms, tensors_.residual);
      consumer_.sync();
      panel.store(tensors_.output);
    }
  }

  __device__ __forceinline__ void finish() const {}

 private:
  const Tensors& tensors_;
  Consumer consumer_;
};
