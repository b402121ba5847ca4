#pragma once

#include "hopper/panel.cuh"
#include "ptx/tma.cuh"

// Stores panels by TMA, which clips the edges and runs on while the next tile is multiplied.
class Output {
 public:
  __device__ __forceinline__ Output(const Tensors& tensors, const Consumer& consumer)
      : map_(tensors.output_map), consumer_(consumer) {
    if (consumer.thread == 0) prefetch_map(map_);
  }

  __device__ __forceinline__ void write(const Sums& sums, const BiasTable& biases, const OutputRows& rows,
                                        int first_filter) {
    claim_panels();
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const Address buffer = panel_buffer(consumer_, next_buffer_);
      next_buffer_ = next_buffer_ + 1 == P::panel_buffers ? 0 : next_buffer_ + 1;
      if (consumer_.thread == 0) wait_for_stores<P::panel_buffers - 1>();
      consumer_.sync();
      write_panel(buffer, panel, sums, biases, consumer_);
      fence_async_proxy();
      consumer_.sync();
      if (consumer_.thread == 0) {
        store_panel(map_, buffer, rows, first_filter + panel * P::panel_filters);
        commit_stores();
      }
    }
  }

  // Shared memory must outlive the stores that read it.
  __device__ __forceinline__ void finish() const {
    if (consumer_.thread == 0) wait_for_stores<0>();
  }

 private:
  const TensorMap* map_;
  Consumer consumer_;
  u32 next_buffer_ = 0;
};
