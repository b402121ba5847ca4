#pragma once

#include "chain/layers.cuh"
#include "chain/wgmma_buffers.cuh"
#include "common/prologue.cuh"
#include "common/swizzle.cuh"
#include "ptx/matrix.cuh"
#include "ptx/wgmma.cuh"

// Of a panel, as wgmma gives it, and as wgmma takes it from registers: in steps of 32 bytes.
inline constexpr int kSteps = steps_for(64);
using PanelSums = Sum[32];
using PanelOperand = u32[kSteps][4];

// A consumer's place in the ring of weights. A panel is released a step late, so that the tensor cores always have
// work.
class WeightReader {
 public:
  __device__ __forceinline__ explicit WeightReader(Address shared) : ring_(shared) {}

  __device__ __forceinline__ void begin_tile() {
    if constexpr (P::resident_weights) ring_.rewind();
  }

  // `issue` gets the descriptor of the next panel. `is_first` says that nothing is in flight.
  template <class Issue>
  __device__ __forceinline__ void multiply(bool is_first, Issue issue) {
    ring_.wait_until_full();
    begin_products();
    issue(describe_matrix(ring_.data(), 16, 8 * kRowBytes, kRowBytes));
    commit_products();
    if (!P::resident_weights && !is_first) {
      wait_for_products<1>();
      ring_.release(last_, threadIdx.x % 32);
    }
    last_ = ring_.stage();
    ring_.advance();
  }

  __device__ __forceinline__ void finish() {
    wait_for_products<0>();
    ring_.release(last_, threadIdx.x % 32);
  }

 private:
  WeightRing ring_;
  u32 last_ = 0;
};

// One chunk of the first layer. A tap only moves the descriptor of the patch.
__device__ __forceinline__ void multiply_first(PanelSums& sums, WeightReader& weights, Address input) {
  const auto multiply_panel = [&](bool is_first, Address start, int channels) {
    const u64 x = describe_matrix(start, 16, (P::tile_width == 8 ? P::patch_width : 8) * kRowBytes, kRowBytes);
    weights.multiply(is_first, [&](u64 w) {
#pragma unroll
      for (int k = 0; k < steps_for(channels); ++k) wgmma(sums, moved(x, 32 * k), moved(w, 32 * k), !is_first || k > 0);
    });
  };
  // The first product ignores the sums, but an older ptxas serialises wgmma unless they have been written.
#pragma unroll
  for (int i = 0; i < 32 && P::clear_sums; ++i) sums[i] = 0;
#pragma unroll 1
  for (int tap = 0; tap < kFilterTaps; ++tap) {
    const int cell = tap / Layer0::filter_width * Layer0::dilation_y * P::patch_width +
                     tap % Layer0::filter_width * Layer0::dilation_x;
#pragma unroll
    for (int i = 0; i < kInputPanels; ++i)
      multiply_panel(tap + i == 0, input + i * P::patch_bytes + cell * kRowBytes, Layer0::channels - 64 * i);
  }
#pragma unroll
  for (int i = 0; i < kShortcutPanels; ++i)
    multiply_panel(false, input + (kInputPanels + i) * P::patch_bytes, P::shortcut_channels - 64 * i);
  weights.finish();
  pin(sums);
}

// Both layers' terms lie in shared memory, in tables of whole panels.
template <class Layer>
struct SharedTerms {
  using Stored = TermFormat<Layer>;
  static constexpr int kFilters = ceil_div(Layer::filters, 64) * 64, kBytes = Stored::tables * Stored::bytes * kFilters;

  __device__ __forceinline__ static void copy(Address to, const char* from) {
    constexpr u32 kTableBytes = Stored::bytes * kFilters, kGivenBytes = Stored::bytes * Layer::filters;
    for (int byte = 16 * threadIdx.x; byte < kBytes; byte += 16 * blockDim.x) {
      const bool exists = byte % kTableBytes < kGivenBytes;
      store_shared<16>(to + byte, exists ? load_global<16>(from + byte / kTableBytes * kGivenBytes + byte % kTableBytes)
                                         : Packed<16>{});
    }
  }
};

// Applies a layer's epilogue to a panel. Its residual is in the slot, and with `kStores` its outputs replace that.
template <class Layer, bool kStores>
__device__ __forceinline__ void finish_panel(const PanelSums& sums, Address terms, u32 first_filter, Address slot,
                                             PanelOperand& outputs) {
  const u32 thread = threadIdx.x % 128, lane = thread % 32;
  const auto row = [&](int k) {
    return slot + swizzled<kRowBytes>(thread / 32 * 16 + lane % 16, 32 * k + lane / 16 * 16);
  };
#pragma unroll
  for (int k = 0; k < kSteps && Layer::has_residual; ++k) load_matrices<4>(outputs[k], row(k));
#pragma unroll
  for (int j = 0; j < 2 * kSteps; ++j) {
    constexpr int kRun = 4 / kElementBytes;  // the outputs in a word
    const RunTerms<kRun> own = TermFormat<Layer>::template from_shared<kRun>(
        terms, first_filter + (4 * j + lane % 4) * kRun, SharedTerms<Layer>::kFilters);
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      u32& word = outputs[j / 2][j % 2 * 2 + lower];
      const Sum* run = sums + 2 * kRun * j + 2 * lower;
      if constexpr (kElementBytes == 1) {
        word = finish_four<Layer>(run, run + 4, own, {{Layer::has_residual ? word : 0}}).words[0];
      } else {
        word = finish_pair<Layer>(run[0], run[1], own, 0, Layer::has_residual ? word : 0);
      }
    }
  }
#pragma unroll
  for (int k = 0; k < kSteps && kStores; ++k) store_matrices<4, false>(row(k), outputs[k]);
}

__device__ __forceinline__ void consume(const Tensors& tensors, Address shared, int consumer) {
  const InputRing inputs(tensors, shared, consumer);
  const SlotRing slots(tensors, shared, consumer);
  const Address terms = shared + P::terms_offset;
  const bool leads = threadIdx.x % 128 == 0;
  const auto sync = [&] { named_sync(1 + consumer, 128); };
  const auto send = [&](u32 number) {
    fence_async_proxy();
    sync();
    if (leads) slots.send(number);
  };
  WeightReader weights(shared);
  wait_for_inputs();
  if (leads) {
    for (u32 round = 0; round < P::input_stages; ++round) inputs.request(round);
    for (u32 number = 0; number + 1 < P::slots; ++number) slots.request(number);
  }
  u32 number = 0;
#pragma unroll 1
  for (u32 round = 0; round < rounds_of_block(); ++round) {
    const Address input = inputs.wait(round);
    weights.begin_tile();
    PanelSums totals[kSecondPanels] = {};
#pragma unroll 1
    for (u32 chunk = 0; chunk < kChunks; ++chunk) {
      // 1. Multiply the input by 64 of the first layer's filters.
      PanelSums sums;
      multiply_first(sums, weights, input);
      if (chunk == kChunks - 1) {
        sync();
        if (leads) inputs.request(round + P::input_stages);
      }
      // 2. Finish those outputs, and store them if they are kept.
      PanelOperand operand;
      finish_panel<Layer0, P::keeps_first>(sums, terms, 64 * chunk, kFirstSlots > 0 ? slots.wait(number) : 0, operand);
      if constexpr (kFirstSlots > 0) send(number++);
        // 3. Multiply them, from registers, by the second layer's weights.
#pragma unroll
      for (int i = 0; i < kSecondPanels; ++i) {
        weights.multiply(i == 0, [&](u64 w) {
#pragma unroll
          for (int k = 0; k < steps_for(Layer0::filters); ++k)
            wgmma_from_registers(totals[i], operand[k], moved(w, 32 * k), true);
        });
      }
      weights.finish();
#pragma unroll
      for (int i = 0; i < kSecondPanels; ++i) pin(totals[i]);
    }
    // 4. Finish and store the second layer's outputs.
#pragma unroll
    for (int i = 0; i < kSecondPanels; ++i) {
      PanelOperand outputs;
      finish_panel<Layer1, true>(totals[i], terms + SharedTerms<Layer0>::kBytes, 64 * i, slots.wait(number), outputs);
      send(number++);
    }
  }
  if (leads) wait_for_stores<0>();
}

// Two layers back to back, of which the second is pointwise. Consumer warpgroups come first, and then the producer.
__device__ __forceinline__ void run(const Tensors& tensors, Address shared) {
  // The shuffle tells the compiler that the value is the same across the warp.
  const int warpgroup = __shfl_sync(~0u, threadIdx.x / 128, 0);
  if (threadIdx.x == 0) {
    WeightRing(shared).init(1, 4 * P::consumers);
    for (int i = 0; i < P::consumers * (P::input_stages + P::slots); ++i)
      init_barrier(consumer_barriers(shared, 0) + 8 * i, 1);
    publish_barriers();
  }
  SharedTerms<Layer0>::copy(shared + P::terms_offset, tensors.bias0);
  SharedTerms<Layer1>::copy(shared + P::terms_offset + SharedTerms<Layer0>::kBytes, tensors.bias1);
  __syncthreads();
  if (warpgroup == P::consumers) {
    if constexpr (P::producer_registers > 0) release_registers<P::producer_registers>();
    if (threadIdx.x % 128 == 0) load_weights(tensors, shared);
  } else {
    if constexpr (P::producer_registers > 0) claim_registers<P::consumer_registers>();
    consume(tensors, shared, warpgroup);
  }
}
