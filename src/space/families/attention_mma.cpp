#include <algorithm>

#include "space/cost.hpp"
#include "space/families/attention_tiling.hpp"

namespace convtune::attention {
namespace {

constexpr i64 kSchedulers = 4;
constexpr i64 kOtherRegisters = 64;         // addresses, operands and statistics
constexpr double kCyclesPerBlockLoad = 4;   // ldmatrix of 16 x 16 values
constexpr double kCyclesPerPanelSync = 60;  // a barrier, and the copies that start after it

struct Parameters {
  explicit Parameters(const Config& config)
      : warps(config.number("warps")),
        row_tiles(config.number("warp_row_tiles")),
        most_keys(config.number("key_tile")) {}

  bool in_range() const {
    return warps >= 2 && warps <= 16 && warps % 2 == 0 && row_tiles >= 1 && row_tiles <= 4 && most_keys >= kStepDepth &&
           most_keys <= 256 && most_keys % kStepDepth == 0;
  }

  i64 warps, row_tiles, most_keys;
};

struct Block : Parameters {
  Block(const AttentionProblem& problem, const Device& device, const Parameters& parameters)
      : Parameters(parameters),
        tiling(problem, 16 * row_tiles * warps, most_keys, kStepDepth),
        stages(device.has_async_copy() ? 3 : 2) {}

  Footprint footprint() const {
    return {32 * warps, row_tiles * (tiling.key_tile + tiling.value_tile) / 2 + kOtherRegisters,
            tiling.query_bytes() + stages * tiling.panel_bytes()};
  }

  Tiling tiling;
  i64 stages;
};

Prediction predict(const Block& block, const AttentionProblem& problem, const Device& device) {
  const Tiling& tiling = block.tiling;
  const i64 blocks = ceil_div(tiling.output_tiles, device.multiprocessors);
  const i64 resident = std::min(blocks, resident_blocks(device, block.footprint()));
  const i64 waves = ceil_div(blocks, resident);

  // Of one warp, for one tile of keys.
  const i64 head_steps = ceil_div(problem.head_size, kStepDepth);
  const i64 operands = (head_steps + tiling.value_tile / kStepDepth) * tiling.key_tile / kStepDepth;
  const double multiplies =
      real(block.row_tiles * operands * 16 * 16 * 16 * kSchedulers) / mma_sync_rate(device, problem.dtype);
  const double softmax = real(block.row_tiles) * softmax_cycles(problem, tiling);
  const double loads = kCyclesPerBlockLoad * real(operands + block.row_tiles * head_steps);
  const double panels = real(tiling.head_panels() + tiling.value_panels());
  const double syncs = panels * (device.has_async_copy() ? kCyclesPerPanelSync : kMemoryLatency / 2);

  const double turns = real(blocks) * tiling.mean_key_tiles;
  const double scheduler_turns = turns * real(block.warps) / kSchedulers;
  const double chain = std::max(real(waves) * tiling.mean_key_tiles, real(tiling.key_tiles));
  Prediction prediction{.waves = waves,
                        .resident_blocks = resident,
                        .tensor = scheduler_turns * multiplies,
                        .arithmetic = scheduler_turns * softmax,
                        .dram = dram_cycles(problem, device),
                        .l2 = turns * panels * real(tiling.panel_bytes()) / kL2BytesPerCycle,
                        .shared = turns * real(block.warps) * loads,
                        .waiting = chain * (multiplies + softmax + syncs) + 2 * real(waves) * kMemoryLatency};
  prediction.us = kernel_us(device, overlapped({prediction.tensor + prediction.arithmetic / 2, prediction.dram,
                                                prediction.l2, prediction.shared, prediction.waiting}));
  return prediction;
}

// Attention with mma.sync and ldmatrix.
class MmaAttention final : public AttentionFamily {
 public:
  std::string_view name() const override { return "attention_mma"; }

 private:
  Assessment assess(const AttentionProblem& problem, const Device& device, const Config& config) const override {
    const Parameters parameters(config);
    if (!parameters.in_range()) return {.refusal = kOutOfRange};
    const Block block(problem, device, parameters);
    const Footprint footprint = block.footprint();
    if (footprint.shared_bytes > device.shared_per_block) return {.refusal = kTooMuchShared};
    if (footprint.registers > register_limit(footprint.threads, 1)) return {.refusal = kTooManyRegisters};
    if (block.tiling.all_output_tiles.most() > kMostBlocks) return {.refusal = kTooManyBlocks};
    const bool too_large = (block.warps > 2 && problem.queries.typical() <= block.tiling.query_tile / 2) ||
                           (block.most_keys > 64 && block.tiling.key_tile <= 64);
    const bool too_small = block.warps == 2 && block.tiling.output_tiles > i64{4} * device.multiprocessors &&
                           problem.queries.typical() > block.tiling.query_tile &&
                           footprint.shared_bytes + block.tiling.query_bytes() <= device.shared_per_block;
    return {.waste = too_large   ? kTileTooLarge
                     : too_small ? "reads the keys for few queries, though larger blocks would fill the GPU"
                                 : "",
            .prediction = predict(block, problem, device),
            .shared_bytes = footprint.shared_bytes};
  }

  Kernel build_kernel(const AttentionProblem& problem, const Device& device, const Config& config) const override {
    const Block block(problem, device, Parameters(config));
    const Footprint footprint = block.footprint();
    Kernel kernel = kernel_for(problem, block.tiling);
    kernel.headers = {"attention/mma_kernel.cuh"};
    kernel.add_constants(
        {{"warps", block.warps}, {"warp_row_tiles", block.row_tiles}, {"stages", block.stages}, {"key_split", i64{1}}});
    for (const char* name : {"query", "key", "value"})
      kernel.add_argument(name, "const Element", pointer_to(problem, name));
    kernel.launch.grid[0] = block.tiling.all_output_tiles;
    kernel.launch.block[0] = footprint.threads;
    kernel.launch.shared_bytes = footprint.shared_bytes;
    kernel.resident_blocks = predict(block, problem, device).resident_blocks;
    return kernel;
  }
};

}  // namespace
}  // namespace convtune::attention

const convtune::DirectFamily& convtune::attention_mma_family() {
  static const attention::MmaAttention family;
  return family;
}
