#include <algorithm>

#include "space/cost.hpp"
#include "space/families/hopper_family.hpp"

// The numbers are cycles or ratios, fitted to some 4000 kernels timed on an H100.
namespace convtune::hopper {
namespace {

// The terms of one prediction. Unless it says otherwise, a term is for one tile on one multiprocessor.
struct Model {
  const Tile& tile;
  const PixelSource& source;
  const Plan& plan;
  const Problem& problem;
  const Device& device;

  i64 blocks() const { return plan.clusters * tile.cluster(); }
  bool is_persistent() const { return blocks() <= device.multiprocessors * tile.resident_blocks; }
  // Large clusters cannot use the multiprocessors that are left over in each group of them.
  i64 usable_multiprocessors() const {
    return tile.cluster() > 2 ? device.multiprocessors * 10 / 11 : device.multiprocessors;
  }
  double together() const { return real(std::min(ceil_div(blocks(), usable_multiprocessors()), tile.resident_blocks)); }
  double taps() const { return real(plan.block_loads * source.taps_per_load); }

  // A narrow wgmma waits for its operands, which pass through shared memory at 128 bytes a cycle.
  double multiplying() const {
    const i64 depth_steps = ceil_div(std::min(problem.group_channels(), tile.stage_channels), 16);
    const double products = taps() * real(depth_steps * tile.m_tiles * tile.pixel_parts() * tile.filter_parts());
    return products * std::max(1.12 * real(tile.n) / 2, 1.09 * (16 + real(tile.n) / 4));
  }

  // TMA is several times slower at making zeros than at copying.
  double share_of_zeros() const {
    double inside = real(problem.group_channels()) / real(round_up(problem.group_channels(), tile.stage_channels));
    for (const Axis& axis : problem.axes) inside *= std::max(0.0, 1 - real(axis.pad_begin) / real(2 * axis.size));
    return 1 - inside;
  }

  double loading() const {
    const double weight_rows =
        taps() * real(tile.block_filters()) / (plan.resident_weights ? real(plan.tiles_per_block()) : 1);
    const double pixel_rows = real(plan.block_loads * source.load_bytes) / real(tile.row_bytes());
    const double weight_cost = tile.multicast == Multicast::weights ? 0.72 : 0.64;
    const double pixel_cost =
        tile.copied ? 1.32 : (tile.multicast == Multicast::pixels ? 0.79 : 1) * (1 + 4.4 * share_of_zeros());
    const double crowding = 0.24 + 0.76 * std::min(1.0, real(blocks()) / device.multiprocessors);
    return (weight_rows * weight_cost + pixel_rows * pixel_cost) * (0.47 + real(tile.row_bytes()) / 78) * crowding;
  }

  // A ring hides the latency of all its stages but the one in use.
  double waiting() const {
    const auto ahead = [](i64 stages) { return std::max(real(stages - 1), 0.5); };
    const double pixels = plan.pixels_refilled() ? real(plan.block_loads) / ahead(plan.pixel_stages) : 0;
    const double weights = plan.resident_weights ? 0 : 0.61 * taps() / ahead(plan.weight_stages);
    return 1600 * std::max(pixels, weights);
  }

  double writing() const {
    const double bytes = 2 * real(tile.block_pixels() * tile.block_filters());
    if (tile.split_k > 1) return 620 + bytes / 5.6;
    const double bytes_per_cycle = plan.tma_store ? 28 : 2.6 * real(vector_width(problem.filters));
    return 620 + bytes / bytes_per_cycle + 150 * real(ceil_div(tile.consumer_filters(), plan.panel_filters));
  }

  double whole_tile() const {
    const double steps = 216 * taps() / real(plan.taps_per_step);
    const double reducing =
        overlapped({multiplying(), loading(), waiting() / together(), steps / together()}) + 0.06 * loading();
    const bool writes_meanwhile = tile.schedule == Schedule::pingpong || together() > 1;
    const double cycles =
        writes_meanwhile ? overlapped({reducing, 0.41 * (reducing + writing())}) : reducing + 0.31 * writing();
    return cycles * (1 + 0.057 * (together() - 1));
  }

  // For the whole kernel.
  double dram() const {
    const double least = dram_cycles(problem, device);
    const double panel = plan.panel_filters < problem.filters && tile.split_k == 1 ? real(plan.panel_filters) : 64;
    const double written = least * 2 * real(problem.output_elements()) / problem.least_traffic_bytes();
    const double partial_lines = 0.0126 * written * (64 * 64 / (panel * panel) - 1);
    // Multiprocessors get unequal shares of the bandwidth, and in a long persistent kernel the slowest ends last.
    const double length = std::min(1.0, least / 150000);
    const double imbalance = is_persistent() ? 0.966 + 0.082 * length * length : 1.0;
    const double rereads = 1 + 0.055 * (1 - 1 / real(plan.units_across));
    return (least + partial_lines) * imbalance * rereads;
  }

  double cycles() const {
    const i64 usable = usable_multiprocessors();
    const double restarts =
        is_persistent() ? 0 : 1650 * real(ceil_div(blocks(), usable) - 1) / real(tile.resident_blocks);
    const double busy = real(ceil_div(plan.units * tile.cluster(), usable)) * whole_tile() + restarts;
    const double first_stage = 700 + real(plan.weight_stage_bytes + plan.pixel_stage_bytes) / 160;
    const double cluster = tile.cluster() > 1 ? 217 + 78 * real(tile.split_k) : 0;
    return first_stage + overlapped({busy, dram()}) + 0.57 * writing() + cluster;
  }
};

}  // namespace

double predict_us(const Tile& tile, const PixelSource& source, const Plan& plan, const Problem& problem,
                  const Device& device) {
  return kernel_us(device, Model{tile, source, plan, problem, device}.cycles());
}

}  // namespace convtune::hopper
