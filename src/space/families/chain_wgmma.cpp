#include <algorithm>

#include "space/chain_kernel.hpp"
#include "space/cost.hpp"
#include "space/cuda_version.hpp"
#include "space/families/hopper_tile.hpp"
#include "space/family.hpp"

namespace convtune {
namespace {

using Role = ChainTensor::Role;

constexpr i64 kPanel = 64;  // rows, and channels
constexpr i64 kSquareSide = 8;
constexpr i64 kWarpgroup = 128;
constexpr i64 kMostSecondFilters = 256;  // their sums stay in registers
constexpr i64 kMostStreamedStages = 16;
constexpr i64 kBarrierBytes = 1536;
constexpr i64 kOtherRegisters = 80;  // a chunk's sums and outputs, and addresses
constexpr i64 kProducerRegisters = 24;

constexpr double kStepCycles = 34;  // of one wgmma
constexpr double kEpilogueCycles = 450;
constexpr double kFunctionCycles = 500;  // more, for an epilogue with an exponential
constexpr double kDrainCycles = 150;     // after each run of products
constexpr double kLoadCycles = 2200;     // with DRAM busy
constexpr double kStartCycles = 2500;

// templates/chain/wgmma_tiling.cuh explains the panels, the chunks and the tiles.
struct Plan {
  Plan(const ChainProblem& of, const Device& device, const Config& config)
      : chain(of),
        consumers(config.number("consumers")),
        input_stages(config.number("input_stages")),
        slots(config.number("slots")) {
    const i64 room = device.shared_per_block - consumers * consumer_bytes() - terms_bytes() - kBarrierBytes;
    is_resident = room / panel_bytes >= chunks * chunk_panels();
    weight_stages =
        is_resident ? chunks * chunk_panels() : std::min(room / panel_bytes, kMostStreamedStages * 2 / element_bytes);
  }

  i64 tile_width() const { return in_runs ? kPanel : kSquareSide; }
  i64 tile_height() const { return kPanel / tile_width(); }
  i64 patch_width() const { return tile_width() + first.axes.back().reach() - 1; }
  i64 patch_height() const { return tile_height() + first.axes.front().reach() - 1; }
  i64 patch_bytes() const { return round_up(patch_width() * patch_height() * element_bytes * kPanel, 1024); }
  // The width, height and images of a channels-last tensor. Runs see all its pixels as one row.
  Shape extents_of(const Shape& shape) const {
    return in_runs ? Shape{elements_of(shape) / shape.back(), 1, 1} : Shape{shape[2], shape[1], shape[0]};
  }
  Size all_rounds() const {
    const Shape sizes = extents_of(first.out_shape());
    return ceil_div(ceil_div(sizes[0], tile_width()) * ceil_div(sizes[1], tile_height()) * sizes[2], consumers);
  }

  i64 rounds() const { return all_rounds().typical(); }
  i64 chunk_panels() const { return first.taps() * input_panels + shortcut_panels + second_panels; }
  i64 consumer_bytes() const {
    return input_stages * (input_panels + shortcut_panels) * patch_bytes() + slots * panel_bytes;
  }
  i64 terms_offset() const { return weight_stages * panel_bytes + consumers * consumer_bytes(); }
  i64 terms_bytes() const {
    i64 bytes = 0;
    for (const ProductProblem& layer : chain.layers) {
      bytes += layer.epilogue.bias_tables() * size_of(layer.bias_dtype()) * round_up(layer.filters, kPanel);
    }
    return bytes;
  }
  i64 shared_bytes() const { return terms_offset() + terms_bytes() + kBarrierBytes; }

  i64 needed_registers() const { return kPanel / 2 * second_panels + kOtherRegisters; }
  // Where a thread starts with too few, the producer is a whole warpgroup, which hands its registers to the consumers.
  bool moves_registers() const { return needed_registers() > register_limit(kWarpgroup * consumers + 32, 1); }
  i64 threads() const { return kWarpgroup * consumers + (moves_registers() ? kWarpgroup : 32); }
  i64 consumer_registers() const {
    return ((consumers + 1) * register_limit(threads(), 1) - kProducerRegisters) / consumers / 8 * 8;
  }

  const ChainProblem& chain;
  const ProductProblem& first = chain.layers[0];
  const ProductProblem& second = chain.layers[1];
  i64 element_bytes = size_of(chain.dtype()), panel_bytes = element_bytes * kPanel * kPanel;
  bool in_runs = is_pointwise(first);
  i64 shortcut_channels = chain.shortcut ? i64{chain.shortcut->channels} : 0;
  i64 chunks = ceil_div(first.filters, kPanel);
  i64 input_panels = ceil_div(first.channels, kPanel);
  i64 shortcut_panels = ceil_div(shortcut_channels, kPanel);
  i64 second_panels = ceil_div(second.filters, kPanel);
  i64 consumers, input_stages, slots;
  bool is_resident = false;
  i64 weight_stages = 0;
};

double epilogue_cycles(const ProductProblem& layer) {
  return kEpilogueCycles + (special_functions_of(layer.epilogue) > 0 ? kFunctionCycles : 0);
}

Prediction predict(const Plan& plan, const Device& device) {
  const ChainProblem& chain = plan.chain;
  const i64 waves = ceil_div(plan.rounds(), device.multiprocessors);
  // For one consumer's tile.
  const i64 depth = plan.first.taps() * round_up(plan.first.channels, 16) + round_up(plan.shortcut_channels, 16) +
                    plan.second_panels * kPanel;
  const double multiplying = real(plan.chunks * depth * plan.element_bytes) / 32 * kStepCycles;
  const double finishing =
      real(plan.chunks) * epilogue_cycles(plan.first) + real(plan.second_panels) * epilogue_cycles(plan.second);
  const i64 residuals =
      (plan.first.epilogue.residual ? plan.chunks : 0) + (plan.second.epilogue.residual ? plan.second_panels : 0);
  const double loading = (real(residuals) / real(plan.slots - 1) + (plan.input_stages == 1 ? 0.5 : 0)) * kLoadCycles;
  const double streaming =
      plan.is_resident ? 0 : real(plan.chunks * plan.chunk_panels()) / real(plan.weight_stages - 1) * kMemoryLatency;
  const double alone = multiplying + finishing + 2 * real(plan.chunks) * kDrainCycles;

  const double weight_bytes =
      real((plan.is_resident ? 1 : waves) * plan.chunks * plan.chunk_panels() * plan.panel_bytes);
  const double fill = real(waves * device.multiprocessors) / real(plan.rounds());
  Prediction prediction{
      .waves = waves,
      .resident_blocks = 1,
      .tensor = real(waves * plan.consumers) * multiplying,
      .dram = chain.least_traffic_bytes() * device.clock_ghz / device.dram_gbps,
      .l2 = (weight_bytes + chain.least_traffic_bytes() / device.multiprocessors * fill / 2) / kL2BytesPerCycle,
      .output = real(waves * plan.consumers) * finishing / 2,
      .waiting = real(waves) * overlapped({alone, loading, streaming})};
  prediction.us = kernel_us(device, kStartCycles + overlapped({prediction.tensor, prediction.dram, prediction.l2,
                                                               prediction.output, prediction.waiting}));
  return prediction;
}

// Panels of 64 channels, with three more axes.
TensorMap panel_map(Buffer buffer, i64 bytes, i64 channels, const Shape& sizes, const Strides& strides,
                    const Shape& box) {
  return {.base = {buffer},
          .element_bytes = bytes,
          .dims = {channels, sizes[0], sizes[1], sizes[2]},
          .byte_strides = {bytes * strides[0], bytes * strides[1], bytes * strides[2]},
          .element_strides = {1, 1, 1, 1},
          .box = {kPanel, box[0], box[1], 1},
          .swizzle_bytes = bytes * kPanel};
}

// Panels of 8-bit weights, with the filters in the order that templates/chain/wgmma_tiling.cuh gives.
TensorMap reordering_map(Buffer buffer, i64 filters, i64 depth) {
  return {.base = {buffer},
          .element_bytes = 1,
          .dims = {depth, 2, 4, 2, filters / 16},
          .byte_strides = {depth, 4 * depth, 2 * depth, 16 * depth},
          .element_strides = {1, 1, 1, 1, 1},
          .box = {kPanel, 2, 4, 2, kPanel / 16},
          .swizzle_bytes = kPanel};
}

void add_maps(Kernel& kernel, const Plan& plan) {
  const auto add = [&](const std::string& name, Role role, size_t layer) {
    if (!plan.chain.has(role, layer))
      return static_cast<void>(kernel.null_members.emplace_back(name, "const TensorMap"));
    const Buffer buffer = plan.chain.buffer_of(role, layer);
    const ChainTensor tensor = plan.chain.tensors().at(static_cast<size_t>(buffer) - kBufferNames.size());
    const Shape& shape = tensor.type.shape;
    if (tensor.is_constant()) {
      const i64 depth = tensor.type.elements() / shape[0];
      return kernel.add_argument(name, "const TensorMap",
                                 plan.element_bytes == 1
                                     ? reordering_map(buffer, shape[0], depth)
                                     : panel_map(buffer, 2, shape.back(), {shape[0], depth / shape.back(), 1},
                                                 {depth, shape.back(), depth}, {kPanel, 1}));
    }
    const Shape sizes = plan.extents_of(shape);
    const i64 pitch = pitch_or(tensor.pitch, shape.back());
    const bool is_patch = role == Role::input;
    kernel.add_argument(
        name, "const TensorMap",
        panel_map(
            buffer, plan.element_bytes, shape.back(), sizes, {pitch, pitch * sizes[0], pitch * sizes[0] * sizes[1]},
            {is_patch ? plan.patch_width() : plan.tile_width(), is_patch ? plan.patch_height() : plan.tile_height()}));
  };
  add("input_map", Role::input, 0);
  add("shortcut_map", Role::shortcut_input, 0);
  add("shortcut_weight_map", Role::shortcut_weights, 0);
  for (const size_t layer : {0, 1}) {
    const std::string number = std::to_string(layer);
    add("weight_map" + number, Role::weights, layer);
    add("residual_map" + number, Role::residual, layer);
    add("output_map" + number, Role::output, layer);
    add_chain_tensor(kernel, "bias" + number, plan.chain, Role::bias, layer);
  }
}

// Two layers back to back: the first one's outputs are the second one's operand, in registers.
class ChainWgmmaFamily final : public DirectFamily {
 public:
  std::string_view name() const override { return "chain_wgmma"; }
  bool runs_on(const Device& device) const override { return device.has_wgmma(); }

  bool takes(const Problem& problem) const override {
    const auto* chain = problem.as<ChainProblem>();
    if (chain == nullptr || chain->layers.size() != 2 ||
        *chain !=
            ChainProblem{.layers = chain->layers, .shortcut = chain->shortcut, .keeps_first = chain->keeps_first}) {
      return false;
    }
    const ProductProblem& first = chain->layers[0];
    const ProductProblem& second = chain->layers[1];
    const auto fits_patch = [](const Axis& axis) { return axis.stride == 1 && axis.reach() <= kSquareSide; };
    const bool first_fits = is_pointwise(first) || (first.axes.size() == 2 && first.groups == 1 && !chain->shortcut &&
                                                    std::ranges::all_of(first.axes, fits_patch));
    // It has no room to move sums of 8-bit floats to f32 on the way.
    const bool sums_fit =
        !is_float8(first.dtype) || max(first.taps() * first.channels, first.filters) <= hopper::kFloat8Run;
    return first_fits && sums_fit && is_pointwise(second) && second.filters <= kMostSecondFilters &&
           second.out_dtype == first.dtype &&
           (first.channels | first.filters | second.filters) * size_of(first.dtype) % 16 == 0 &&
           first.out_elements().most() / first.filters < kMostBlocks / 2 &&
           (!chain->shortcut || (is_pointwise(*chain->shortcut) && chain->shortcut->channels % 8 == 0));
  }

  Assessor assessor(const Problem& problem, const Device& device) const override {
    return [&chain = *problem.as<ChainProblem>(), &device](const Config& config) -> Assessment {
      const auto within = [&](std::string_view name, i64 least, i64 most) {
        return config.number(name) >= least && config.number(name) <= most;
      };
      if (!within("consumers", 1, 4) || !within("input_stages", 1, 4) || !within("slots", 2, 8))
        return {.refusal = kOutOfRange};
      const Plan plan(chain, device, config);
      if (!plan.is_resident && plan.weight_stages < 3) return {.refusal = kTooMuchShared};
      if (plan.moves_registers() && plan.needed_registers() > plan.consumer_registers())
        return {.refusal = kTooManyRegisters};
      const bool has_residual = plan.first.epilogue.residual || plan.second.epilogue.residual;
      const bool is_idle =
          (plan.slots > 3 && !has_residual) || (plan.input_stages > 1 && plan.rounds() <= device.multiprocessors);
      return {.waste = is_idle ? "has buffers for loads that it never makes" : "",
              .prediction = predict(plan, device),
              .shared_bytes = plan.shared_bytes(),
              .takes_only_pointers = false};
    };
  }

  Recipe build(const Problem& problem, const Device& device, const Config& config) const override {
    const Plan plan(*problem.as<ChainProblem>(), device, config);
    const Shape sizes = plan.extents_of(plan.first.out_shape());
    Kernel kernel = kernel_for(plan.chain);
    kernel.headers = {"chain/wgmma_kernel.cuh"};
    kernel.add_constants({{"n", kPanel},
                          {"keeps_first", plan.chain.keeps_first},
                          {"shortcut_channels", plan.shortcut_channels},
                          {"out_width", sizes[0]},
                          {"out_height", sizes[1]},
                          {"rounds", plan.all_rounds()},
                          {"tile_width", plan.tile_width()},
                          {"patch_width", plan.patch_width()},
                          {"patch_height", plan.patch_height()},
                          {"patch_bytes", plan.patch_bytes()},
                          {"consumers", plan.consumers},
                          {"input_stages", plan.input_stages},
                          {"slots", plan.slots},
                          {"resident_weights", plan.is_resident},
                          {"weight_stages", plan.weight_stages},
                          {"terms_offset", plan.terms_offset()},
                          {"barrier_offset", plan.terms_offset() + plan.terms_bytes()},
                          {"producer_registers", plan.moves_registers() ? kProducerRegisters : 0},
                          {"consumer_registers", plan.consumer_registers()},
                          {"clear_sums", nvrtc_version() < kCudaForUnwrittenSums},
                          {"stream_output", false}});
    add_maps(kernel, plan);
    kernel.launch.grid[0] = min(plan.all_rounds(), device.multiprocessors);
    kernel.launch.block[0] = plan.threads();
    kernel.launch.shared_bytes = plan.shared_bytes();
    kernel.wgmma = {kPanel};
    return {.kernels = {kernel}};
  }
};

}  // namespace

const DirectFamily& chain_wgmma_family() {
  static const ChainWgmmaFamily family;
  return family;
}

}  // namespace convtune
