#include <algorithm>
#include <cmath>

#include "space/cost.hpp"
#include "space/family.hpp"

namespace convtune {
namespace {

constexpr i64 kStepDepth = 4 * PackedWeights::kRun;  // as in templates/packed/kernel.cuh
constexpr i64 kLargestParameter = 32;
constexpr double kUnpackingInstructions = 3.25;  // for a pair of weights: a mask and two multiply-adds
constexpr double kInputLinesPerRow = 8;          // that L1 looks up in a step: two for each of four loads

// These were fitted to 420 kernels timed on an H100, all for one size of weights. Those that name no unit are ratios.
constexpr double kInstructionsOfAProduct = 11;  // what an mma.sync costs, counted as other instructions
constexpr double kIssueCost = 0.8;
constexpr double kHalfSpeedWarps = 7;  // so many on a multiprocessor issue at half the rate of very many
constexpr double kInputLineCost = 1.55;
constexpr double kShortRunCost = 0.06;  // to DRAM, when a warp reads only one step of a filter at a time
constexpr double kInputLatencyCycles = 310;
constexpr double kStartAndFinishCycles = 4600, kRestartCycles = 1500;
constexpr double kColdStartCycles = 900, kFurtherQuarterCycles = 700;

class Tiling {
 public:
  Tiling(const Product& product, const Config& config)
      : filter_tiles(config.number("filter_tiles")),
        row_tiles(config.number("row_tiles")),
        filter_warps(config.number("filter_warps")),
        depth_warps(config.number("depth_warps")),
        round_steps(config.number("round_steps")),
        prefetch_quarters(config.number_or("prefetch_quarters", 0)),
        input_ahead(config.number_or("input_ahead", 0) != 0),
        product_(product) {}

  i64 filter_tiles, row_tiles, filter_warps, depth_warps, round_steps, prefetch_quarters;
  bool input_ahead;  // the next step's input is loaded while one is multiplied

  bool in_range() const {
    const auto [least, most] = std::minmax({filter_tiles, row_tiles, filter_warps, depth_warps, round_steps});
    return least >= 1 && most <= kLargestParameter && prefetch_quarters >= 0 && prefetch_quarters <= 4;
  }

  i64 block_filters() const { return 16 * filter_tiles * filter_warps; }
  i64 block_rows() const { return 8 * row_tiles; }
  i64 filter_blocks() const { return ceil_div(product_.group_filters(), block_filters()); }
  i64 blocks() const { return filter_blocks() * ceil_div(product_.pixels().typical(), block_rows()); }
  i64 round_depth() const { return round_steps * kStepDepth; }
  i64 rounds() const { return ceil_div(product_.depth(), depth_warps * round_depth()); }

  Footprint footprint() const {
    const i64 run_registers = product_.packed->bits() + (product_.packed->has_zero_points() ? 2 : 1);
    return {
        32 * filter_warps * depth_warps,
        2 * filter_tiles * round_steps * run_registers + ((input_ahead ? 32 : 16) + 4 * filter_tiles) * row_tiles + 28,
        4 * depth_warps * block_rows() * (block_filters() + 4)};
  }

  Prediction predict(const Device& device) const {
    const i64 own_blocks = ceil_div(blocks(), device.multiprocessors);  // of the busiest multiprocessor
    const i64 resident = resident_blocks(device, footprint());
    const i64 waves = ceil_div(own_blocks, resident);
    const double warps = real(std::min(own_blocks, resident) * filter_warps * depth_warps);
    const double steps = real(own_blocks) * real(filter_warps * depth_warps * rounds() * round_steps);
    const double step_weights = real(16 * filter_tiles * kStepDepth);
    const double rows = real(std::min<i64>(block_rows(), product_.pixels().typical()));

    const double instructions = step_weights / 64 * kUnpackingInstructions +
                                real(row_tiles) * (16 + 8 * real(filter_tiles) * kInstructionsOfAProduct);
    const double issuing = steps * instructions / 4 * kIssueCost * (1 + kHalfSpeedWarps / warps);
    const double tensor = steps * step_weights * real(block_rows()) / mma_sync_rate(device, product_.dtype);
    const double from_l1 = steps * rows * kInputLinesPerRow * kInputLineCost;
    const double from_dram = dram_cycles(product_, device) * (1 + kShortRunCost / real(round_steps));
    const double waiting =
        real(waves * rounds()) * (kMemoryLatency + (input_ahead ? 0 : real(round_steps) * kInputLatencyCycles));
    // Later blocks start while others run, and a long prefetch delays the first loads.
    const double starting = kStartAndFinishCycles + kRestartCycles * real(waves - 1) +
                            (prefetch_quarters == 0 ? kColdStartCycles / std::sqrt(real(own_blocks))
                                                    : kFurtherQuarterCycles * real(prefetch_quarters - 1));
    return {.us = kernel_us(device, starting + overlapped({from_dram, from_l1, std::max(issuing, tensor), waiting})),
            .waves = waves,
            .resident_blocks = std::min(own_blocks, resident),
            .tensor = tensor,
            .arithmetic = issuing,
            .dram = from_dram,
            .shared = from_l1,
            .waiting = waiting};
  }

 private:
  const Product& product_;
};

// GEMMs whose weights have 4 or 2 bits. It is made for few rows, where reading the weights takes all the time.
class PackedMmaFamily final : public ProductFamily {
 public:
  std::string_view name() const override { return "packed_mma"; }
  bool unpacks_weights() const override { return true; }

  Reason misfit(const Product& /*product*/) const override { return ""; }

  Reason pointless(const Product& product, const Device& device, const Config::Entry& setting) const override {
    if (setting.first == "prefetch_quarters")
      return std::get<i64>(setting.second) > 0 && !device.has_dependent_launch() ? kWrongArchitecture : "";
    if (setting.first == "input_ahead") return "";
    const i64 half = std::get<i64>(setting.second) / 2;
    const bool half_suffices = setting.first == "row_tiles"           ? 8 * half >= product.pixels().typical()
                               : setting.first.starts_with("filter_") ? 16 * half >= product.group_filters()
                                                                      : kStepDepth * half >= product.depth();
    return half_suffices ? kTileTooLarge : "";
  }

  Assessment assess(const Product& product, const Device& device, const Config& config) const override {
    const Tiling tiling(product, config);
    if (!tiling.in_range()) return {.refusal = kOutOfRange};
    const Footprint footprint = tiling.footprint();
    if (footprint.threads > 1024) return {.refusal = kTooManyThreads};
    if (ceil_div(product.pixels().most(), tiling.block_rows()) * tiling.filter_blocks() > kMostBlocks)
      return {.refusal = kTooManyBlocks};
    if (footprint.shared_bytes > device.shared_per_block) return {.refusal = kTooMuchShared};
    if (resident_blocks(device, footprint) == 0) return {.refusal = kTooManyRegisters};
    const bool has_idle_warps = (tiling.depth_warps - 1) * tiling.round_depth() >= product.depth();
    return {.waste = has_idle_warps ? kSplitTooFine : "",
            .prediction = tiling.predict(device),
            .shared_bytes = footprint.shared_bytes};
  }

  Core build(const Product& product, const Device& device, const Config& config) const override {
    const Tiling tiling(product, config);
    const PackedWeights& packed = *product.packed;
    const PackedWeights::Layout layout = packed.layout(product.group_filters(), product.depth());
    Kernel kernel = kernel_for(product);
    kernel.headers = {"packed/kernel.cuh"};
    kernel.add_constants({{"weight_bits", packed.bits()},
                          {"has_zero_points", packed.has_zero_points()},
                          {"group_size", packed.group_size},
                          {"row_groups", layout.groups},
                          {"scales_start", layout.scales},
                          {"zero_points_start", layout.zero_points},
                          {"filter_tiles", tiling.filter_tiles},
                          {"row_tiles", tiling.row_tiles},
                          {"filter_warps", tiling.filter_warps},
                          {"depth_warps", tiling.depth_warps},
                          {"round_steps", tiling.round_steps},
                          {"input_ahead", tiling.input_ahead},
                          {"prefetch_row_bytes", product.depth() * packed.bits() / 8 * tiling.prefetch_quarters / 4},
                          {"ragged_depth", product.depth() % (tiling.depth_warps * tiling.round_depth()) != 0}});
    add_tensors(kernel, product, 1);
    kernel.resident_blocks = resident_blocks(device, tiling.footprint());
    kernel.launch.shared_bytes = tiling.footprint().shared_bytes;
    kernel.launch.block = {32, tiling.filter_warps, tiling.depth_warps};
    kernel.launch.grid[0] = ceil_div(product.plans_batch(), tiling.block_rows()) * tiling.filter_blocks();
    return {kernel};
  }
};

}  // namespace

const ProductFamily& packed_mma_family() {
  static const PackedMmaFamily family;
  return family;
}

}  // namespace convtune
