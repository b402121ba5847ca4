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
    const i64 depth_steps = ceil_div(std::min(product.group_channels(), tile.stage_channels) * tile.element_bytes, 32);
    const double products = taps() * real(depth_steps * tile.m_tiles * tile.pixel_parts() * tile.filter_parts());
    return products * std::max(1.12 * real(tile.n) / 2, 1.09 * (16 + real(tile.n) / 4));
  }

  // TMA is several times slower at making zeros than at copying.
  double share_of_zeros() const {
    double inside = real(product.group_channels()) / real(round_up(product.group_channels(), tile.stage_channels));
    for (const Sweep& axis : product.axes)
      inside *= std::max(0.0, 1 - real(std::max<i64>(0, axis.lead())) / real(2 * axis.size));
    return 1 - inside;
  }

  // For one pixel's or filter's part of a stage. Each row of a box, and each narrow copy, costs extra.
  double row_cycles(bool transposed, i64 panel, i64 vector) const {
    const double runs = transposed ? real(tile.stage_channels) / real(panel) : 1;
    const double narrowness = tile.copied ? 16 / real(vector * tile.element_bytes) : 1;
    return 0.47 * runs + real(tile.row_bytes()) / 78 * narrowness;
  }

  double loading() const {
    const double weight_rows =
        taps() * real(tile.block_filters()) / (plan.resident_weights ? real(plan.tiles_per_block()) : 1);
    const double pixel_rows = loads() * real(source.load_bytes) / real(tile.row_bytes());
    const double weight_cost = tile.multicast == Multicast::weights ? 0.72 : 0.64;
    const double pixel_cost =
        tile.copied ? 1.32 : (tile.multicast == Multicast::pixels ? 0.79 : 1) * (1 + 4.4 * share_of_zeros());
    const double crowding = 0.24 + 0.76 * std::min(1.0, real(blocks()) / device.multiprocessors);
    const double weights =
        weight_rows * row_cycles(product.weights_transposed(), tile.weight_panel(product), product.weight_vector());
    const double pixels =
        pixel_rows * row_cycles(product.input_transposed(), tile.pixel_panel(), product.input_vector());
    return (weights * weight_cost + pixels * pixel_cost) * crowding;
  }

  // A ring hides the latency of all its stages but the one in use.
  double waiting() const {
    const auto ahead = [](i64 stages) { return std::max(real(stages - 1), 0.5); };
    const double pixels = plan.pixels_refilled() ? loads() / ahead(plan.pixel_stages + plan.lookahead) : 0;
    const double weights = plan.resident_weights ? 0 : 0.61 * taps() / ahead(plan.weight_stages);
    return 1600 * std::max(pixels, weights);
  }

  double writing() const {
    const double outputs = real(tile.block_pixels() * tile.block_filters());
    if (tile.split_k > 1) return 620 + outputs / 2.8;
    if (plan.shares > 1) return 620 + outputs / 4;
    const double bytes =
        outputs * real(std::max<i64>(2, product.output.element_bytes)) * (product.epilogue.residual ? 1.5 : 1);
    const double bytes_per_cycle =
        plan.tma_store ? 28 : 1.3 * real(product.store_vector() * product.output.element_bytes);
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
    const double least = dram_cycles(product, device);
    const double panel = plan.panel_filters < product.group_filters() && tile.split_k * plan.shares == 1
                             ? std::min(64.0, real(plan.panel_row_bytes) / 2)
                             : 64;
    const double written = least * real(product.output.bytes()) / product.least_traffic_bytes();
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
    const i64 rounds = ceil_div(plan.units * tile.cluster(), usable);
    // Unless every multiprocessor gets each phase equally often, some get the longest once more.
    const double uneven = rounds % product.phases() == 0 ? 0 : (1 / phase_length() - 1) * multiplying();
    const double busy = real(rounds) * whole_tile() + uneven + restarts;
    const double first_stage = 700 + real(plan.weight_stage_bytes + plan.pixel_stage_bytes) / 160;
    const double cluster = tile.cluster() > 1 ? 217 + 78 * real(tile.split_k) : 0;
    return first_stage + overlapped({busy, dram()}) + 0.57 * writing() + cluster;
  }
};

}  // namespace

double predict_us(const Tile& tile, const PixelSource& source, const Plan& plan, const Product& product,
                  const Device& device) {
  return kernel_us(device, Model{tile, source, plan, product, device}.cycles()) +
         partial_sums_us(product, device, plan.shares);
}

}  // namespace convtune::hopper
