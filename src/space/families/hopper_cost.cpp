#include <algorithm>
#include <cmath>

#include "space/cost.hpp"
#include "space/families/hopper_family.hpp"

namespace convtune::hopper {
namespace {

// These were fitted to some 7000 kernels timed on an H100. Those that name no unit are ratios.

// Multiplying, over the time of the tensor cores alone and of shared memory alone.
constexpr double kTensorOverhead = 1.12;
constexpr double kOperandOverhead = 1.1;
constexpr double kStepCycles = 229;

// Loading.
constexpr double kRunCycles = 0.32;
constexpr double kLoadBytesPerCycle = 147;
constexpr double kNarrowPanelCost = 1.55;
constexpr double kCopyCost = 1.22;  // of threads' copies, over TMA
constexpr double kZeroCost = 4.1;
constexpr double kLoneReaderCost = 1.55;
constexpr double kMulticastGain = 0.8;
constexpr double kSharedMulticastGain = 0.95;  // where blocks share the reduction
constexpr double kInStepGain = 0.6;
constexpr double kIdleL2Gain = 0.2;  // what a load costs with no other block running
constexpr double kUnhiddenLoads = 0.03;
constexpr double kStageLatencyCycles = 1660;
constexpr double kWeightLatencyShare = 0.6;

// Writing.
constexpr double kEpilogueCycles = 440;
constexpr double kPanelCycles = 164;
constexpr double kClusterSumsPerCycle = 2;
constexpr double kPartialSumsPerCycle = 6.1;
constexpr double kTmaStoreBytesPerCycle = 20;
constexpr double kStoresPerCycle = 1.18;
constexpr double kPhasedStoresPerCycle = 0.57;
constexpr double kResidualCost = 1.5;
constexpr double kAlternatingShare = 0.434;  // of a tile's time, where another tile runs meanwhile
constexpr double kUnhiddenWrites = 0.305;
constexpr double kLastWrites = 0.37;
constexpr double kCrowdingCost = 0.07;  // of each further block on a multiprocessor

// The work around a chain's layer.
constexpr double kPlanarOutputsPerCycle = 4;
constexpr double kSummaryCost = 1.4;
constexpr double kPrologueStageCycles = 700;
constexpr double kPrologueValuesPerCycle = 7;  // and half as many with an exponential
constexpr double kUnhiddenPrologue = 0.3;

// DRAM.
constexpr double kPartialLineCost = 0.0145;
constexpr double kLongKernelCycles = 150000;
constexpr double kPersistentDramCost = 0.954;
constexpr double kLongKernelCost = 0.08;
constexpr double kWavesDramCost = 1.02;
constexpr double kRereadCost = 0.05;
constexpr double kTiedSharesCost = 1.03;
constexpr double kDisorderPixels = 21600;  // reading this far ahead would double the time

// Starting.
constexpr double kRestartCycles = 1530;
constexpr double kFirstStageCycles = 930;
constexpr double kFirstStageBytesPerCycle = 152;
constexpr double kClusterCycles = 196;
constexpr double kSplitCycles = 66;  // for each block that a tile's reduction is split between

// The terms of one prediction. Unless it says otherwise, a term is for one tile on one multiprocessor.
struct Model {
  const Tile& tile;
  const PixelSource& source;
  const Plan& plan;
  const Product& product;
  const Device& device;

  i64 blocks() const { return plan.clusters * tile.cluster(); }
  bool is_persistent() const { return blocks() <= device.multiprocessors * tile.resident_blocks; }
  // Large clusters cannot use the multiprocessors that are left over in each group of them.
  i64 usable_multiprocessors() const {
    return tile.cluster() > 2 ? device.multiprocessors * 10 / 11 : device.multiprocessors;
  }
  double together() const { return real(std::min(ceil_div(blocks(), usable_multiprocessors()), tile.resident_blocks)); }
  // The mean length of a phase, as a share of the longest.
  double phase_length() const { return real(product.taps()) / real(product.most_taps() * product.phases()); }
  double loads() const { return real(plan.block_loads) * phase_length(); }
  double taps() const { return loads() * real(source.taps_per_load); }

  // A narrow wgmma waits for its operands, which pass through shared memory at 128 bytes a cycle.
  double multiplying() const {
    const i64 depth_steps =
        ceil_div(std::min(std::max(product.group_channels(), product.shortcut_channels()), tile.stage_channels) *
                     tile.element_bytes,
                 32);
    const double products = taps() * real(depth_steps * tile.m_tiles * tile.pixel_parts() * tile.filter_parts());
    return products * std::max(kTensorOverhead * real(tile.n) / 2, kOperandOverhead * (16 + real(tile.n) / 4));
  }

  // TMA is several times slower at making zeros than at copying.
  double share_of_zeros() const {
    double inside = real(product.group_channels()) / real(round_up(product.group_channels(), tile.stage_channels));
    for (const Sweep& axis : product.axes)
      inside *= std::max(0.0, 1 - real(std::max<i64>(0, axis.lead())) / (2 * real(axis.size)));
    return 1 - inside;
  }

  // What a block loads of one operand.
  struct Operand {
    double rows;     // of a stage's depth each
    double readers;  // blocks that want the same rows at about the same time
    i64 panel;       // 0 unless it is transposed
    i64 vector;
    bool multicast, windowed;
  };

  double loading(const Operand& operand) const {
    // Each row of a box costs extra, or else each narrow copy does.
    const double narrowness = tile.copied ? 16 / real(operand.vector * tile.element_bytes) : 1;
    const double runs = operand.panel == 0 || narrowness > 1 ? 1
                                                             : real(tile.stage_channels) / real(operand.panel) *
                                                                   (operand.panel < 32 ? kNarrowPanelCost : 1);
    const double feed = tile.copied ? kCopyCost : 1 + (operand.windowed ? kZeroCost * share_of_zeros() : 0);
    // L2 serves a line faster when many blocks ask for it together.
    const double multicast_gain = plan.shares > 1 ? kSharedMulticastGain : kMulticastGain;
    const double sharing =
        (1 + kLoneReaderCost / std::sqrt(operand.readers)) * (operand.multicast ? multicast_gain : 1);
    return operand.rows * (kRunCycles * runs + real(tile.row_bytes()) / kLoadBytesPerCycle * narrowness) * feed *
           sharing;
  }

  double loading() const {
    const double at_once =
        real(std::min(blocks(), device.multiprocessors * tile.resident_blocks)) / real(tile.split_k * plan.shares);
    const double across = real(plan.filter_tiles);
    const Operand pixels{loads() * real(source.load_bytes) / real(tile.row_bytes()),
                         std::min(across, at_once),
                         product.input_transposed() ? tile.pixel_panel() : 0,
                         product.input_vector(),
                         tile.multicast == Multicast::pixels,
                         !product.wgrad};
    const Operand weights{
        taps() * real(tile.block_filters()) / real(plan.resident_weights ? plan.tiles_per_block() : 1),
        std::clamp(at_once / across, 1.0,
                   real(ceil_div(product.batch().typical() * source.image_parts.typical(), source.tile_parts))),
        product.weights_transposed() ? tile.weight_panel(product) : 0,
        product.weight_vector(),
        tile.multicast == Multicast::weights,
        product.wgrad};
    // The blocks of a pointwise wgrad walk down the same rows in step, which L2 serves at its best.
    const double in_step = product.wgrad && product.output.cells == 1 ? kInStepGain : 1;
    return (loading(pixels) + loading(weights)) * in_step *
           (kIdleL2Gain + (1 - kIdleL2Gain) * std::min(1.0, real(blocks()) / device.multiprocessors));
  }

  double rewriting() const {
    if (!product.has_prologue()) return 0;
    const bool is_cheap = special_functions_of({.formula = product.chain->prologue->formula}) == 0;
    const double values = real(source.load_bytes / tile.element_bytes);
    return loads() * (kPrologueStageCycles + values / kPrologueValuesPerCycle * (is_cheap ? 1 : 2)) /
           std::sqrt(together());
  }

  // A ring hides the latency of all its stages but the one in use.
  double waiting() const {
    const auto ahead = [](i64 stages) { return std::max(real(stages - 1), 0.5); };
    const double pixels =
        plan.pixels_refilled() ? loads() / ahead(plan.pixel_stages + 2 * std::min<i64>(plan.lookahead, 3)) : 0;
    const double weights = plan.resident_weights ? 0 : kWeightLatencyShare * taps() / ahead(plan.weight_stages);
    return kStageLatencyCycles * std::max(pixels, weights);
  }

  double writing() const {
    const double outputs = real(tile.block_pixels() * tile.block_filters());
    if (product.has_planar_output()) return kEpilogueCycles + outputs / kPlanarOutputsPerCycle;
    if (tile.split_k > 1) return kEpilogueCycles + outputs / kClusterSumsPerCycle;
    if (plan.shares > 1) return kEpilogueCycles + outputs / kPartialSumsPerCycle;
    const double bytes = outputs * real(std::max<i64>(2, product.output.element_bytes)) *
                         (product.epilogue.residual ? kResidualCost : 1) *
                         (product.has_moments() || product.has_pool() ? kSummaryCost : 1);
    const double by_threads = real(product.store_vector() * product.output.element_bytes) *
                              (product.phases() > 1 ? kPhasedStoresPerCycle : kStoresPerCycle);
    return kEpilogueCycles + bytes / (plan.tma_store ? kTmaStoreBytesPerCycle : by_threads) +
           kPanelCycles * real(ceil_div(tile.consumer_filters(), plan.panel_filters));
  }

  double whole_tile(double multiplies, double loads, double waits, double writes) const {
    const double steps = kStepCycles * taps() / real(plan.taps_per_step);
    const double reducing = overlapped({multiplies, loads, waits, steps / together(), rewriting()}) +
                            kUnhiddenLoads * loads + kUnhiddenPrologue * std::min(multiplies, rewriting());
    const bool writes_meanwhile = tile.schedule == Schedule::pingpong || together() > 1;
    const double cycles = writes_meanwhile ? overlapped({reducing, kAlternatingShare * (reducing + writes)})
                                           : reducing + kUnhiddenWrites * writes;
    return cycles * (1 + kCrowdingCost * (together() - 1));
  }

  // For the whole kernel.
  double dram() const {
    const double least = dram_cycles(product, device);
    const double panel =
        plan.panel_filters > 0 && plan.panel_filters < product.group_filters() && tile.split_k * plan.shares == 1
            ? std::min(64.0, real(plan.panel_row_bytes) / 2)
            : 64;
    const double written = least * std::min(1.0, real(product.output_bytes()) / product.least_traffic_bytes());
    const double partial_lines = kPartialLineCost * written * (64 * 64 / (panel * panel) - 1);
    // Multiprocessors get unequal shares of the bandwidth, and in a long persistent kernel the slowest ends last.
    const double length = std::min(1.0, least / kLongKernelCycles);
    const double imbalance = is_persistent() ? kPersistentDramCost + kLongKernelCost * length * length : kWavesDramCost;
    // Where blocks share the reduction, each row has few readers, and multicast only ties two blocks' waits together.
    const bool ties_shares = plan.shares > 1 && tile.multicast != Multicast::none;
    const i64 readers = ties_shares ? plan.filter_tiles : plan.units_across;
    const double rereads = (1 + kRereadCost * (1 - 1 / real(readers))) * (ties_shares ? kTiedSharesCost : 1);
    const double read_share = 1 - written / least;
    const double disorder = 1 + real(plan.lookahead * tile.block_pixels()) / kDisorderPixels * read_share * read_share;
    return (least + partial_lines) * imbalance * rereads * disorder + evicted_sums_cycles(product, device, plan.shares);
  }

  Prediction predict() const {
    const double multiplies = multiplying();
    const double loads = loading();
    const double waits = waiting() / together();
    const double writes = writing();
    const double from_dram = dram();
    const i64 usable = usable_multiprocessors();
    const double restarts =
        is_persistent() ? 0 : kRestartCycles * real(ceil_div(blocks(), usable) - 1) / real(tile.resident_blocks);
    const i64 rounds = is_persistent() ? ceil_div(plan.units * tile.cluster(), usable)
                                       : ceil_div(blocks(), usable) * plan.tiles_per_block();
    // Unless every multiprocessor gets each phase equally often, some get the longest once more.
    const double uneven = rounds % product.phases() == 0 ? 0 : (1 / phase_length() - 1) * multiplies;
    const double busy = real(rounds) * whole_tile(multiplies, loads, waits, writes) + uneven + restarts;
    const double first_stage =
        kFirstStageCycles + real(plan.weight_stage_bytes + plan.pixel_stage_bytes) / kFirstStageBytesPerCycle;
    const double cluster = tile.cluster() > 1 ? kClusterCycles + kSplitCycles * real(tile.split_k) : 0;
    const auto resident = static_cast<i64>(together());
    return {.us = kernel_us(device, first_stage + overlapped({busy, from_dram}) + kLastWrites * writes + cluster),
            .waves = ceil_div(rounds, resident),
            .resident_blocks = resident,
            .tensor = real(rounds) * multiplies,
            .dram = from_dram,
            .l2 = real(rounds) * loads,
            .output = real(rounds) * writes,
            .waiting = real(rounds) * waits};
  }
};

}  // namespace

Prediction predict(const Tile& tile, const PixelSource& source, const Plan& plan, const Product& product,
                   const Device& device) {
  Prediction prediction = Model{tile, source, plan, product, device}.predict();
  prediction.add_launches(partial_sums_us(product, device, plan.shares));
  return prediction;
}

}  // namespace convtune::hopper
