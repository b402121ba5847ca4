#pragma once

#include "hopper/panel.cuh"
#include "ptx/tma.cuh"

// Stores panels by TMA, which clips the edges and runs on while the next tile is multiplied. The header before this one
// supplies `summarise`.
class Output {
 public:
  __device__ __forceinline__ Output(const Tensors& tensors, const Consumer& consumer)
      : tensors_(tensors), consumer_(consumer) {
    if (P::keeps_output && consumer.thread == 0) prefetch_map(tensors.output_map);
  }

  __device__ __forceinline__ void begin(const Destination& to) const {
    if constexpr (kEarlyResidual) {
      finish();
      request_panels(consumer_, to, tensors_.residual);
    }
  }

  __device__ __forceinline__ void write(const Sums& sums, const TermTable& terms, const Destination& to) {
    claim_panels();
#pragma unroll
    for (int index = 0; index < kPanels; ++index) {
      const Panel panel(consumer_, to, index, next_buffer_);
      next_buffer_ = next_buffer_ + 1 == P::panel_buffers ? 0 : next_buffer_ + 1;
      if (consumer_.thread == 0) wait_for_stores<P::panel_buffers - 1>();
      fill_panel(panel, consumer_, sums, terms, tensors_.residual);
      fence_async_proxy();
      consumer_.sync();
      if (P::keeps_output && consumer_.thread == 0) {
        // A box is at most 128 bytes wide.
#pragma unroll
        for (int filter = 0; filter < P::panel_filters; filter += 128 / kOutBytes) {
          store_box(tensors_.output_map, panel.at(0, filter), to.rows.box(to.group, panel.first_filter() + filter));
        }
        commit_stores();
      }
      summarise(tensors_, consumer_, to, panel);
    }
  }

  // Shared memory must outlive the stores that read it.
  __device__ __forceinline__ void finish() const {
    if (consumer_.thread == 0) wait_for_stores<0>();
  }

 private:
  const Tensors& tensors_;
  Consumer consumer_;
  u32 next_buffer_ = 0;
};
