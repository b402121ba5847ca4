#include <algorithm>

#include "space/families/depthwise_pieces.hpp"
#include "space/families/patch_block.hpp"

namespace convtune {
namespace {

constexpr i64 kMostSums = 100;  // for a thread, unless one row of the filter has more
constexpr Reason kFiltersTooWide = "a thread's filters span more than 16 bytes of a pixel";

struct Tiling : Pieces {
  Tiling(const Product& layer, const Config& config)
      : Pieces(layer, config), stages(config.number("stage")), split(config.number("split_tiles")) {}

  i64 stages, split;

  // The channels of dy in the groups of so many channels of x.
  i64 dy_channels(i64 x_channels) const {
    return ceil_div(x_channels, product.weights.channels) * product.input.channels;
  }
  i64 row_sums() const { return product.width().filter * channels * product.input.channels; }
  i64 filter_rows() const { return even_tile(product.height().filter, std::max<i64>(1, kMostSums / row_sums())); }

  i64 patch_height() const { return spanned_rows(tile_rows(), filter_rows()); }
  i64 patch_width() const { return product.width().extent(tile_columns()); }
  i64 x_vector() const { return patch_vector(product, product.channels(), block_channels); }
  i64 dy_vector() const { return patch_vector(product, dy_channels(product.channels()), dy_channels(block_channels)); }
  i64 x_values() const { return patch_height() * patch_width() * block_channels; }
  i64 dy_values() const { return tile_rows() * tile_columns() * dy_channels(block_channels); }
  i64 stage_bytes() const {
    return round_up(x_values() * product.element_bytes(), 16) + round_up(dy_values() * product.element_bytes(), 16);
  }

  i64 tiles() const { return tiles_formula().typical(); }
  Size tiles_formula() const {
    return product.input.rows * product.frames().outputs * ceil_div(product.height().outputs, tile_rows()) *
           ceil_div(product.width().outputs, tile_columns());
  }
  i64 share_blocks() const {
    return ceil_div(product.channels(), block_channels) * product.frames().filter *
           ceil_div(product.height().filter, filter_rows());
  }
  // As many as are resident together, less those that would shorten no block's walk.
  i64 shares(const Device& device) const {
    const i64 room = device.multiprocessors * resident_blocks(device, footprint()) / share_blocks();
    return split == 0 || room == 0 ? 1 : ceil_div(tiles(), ceil_div(tiles(), room));
  }

  Footprint footprint() const {
    // A row of dy is live only while rows of x still meet it.
    const Sweep& y = product.height();
    const i64 live_rows = std::min(rows, (filter_rows() - 1) * y.dilation / y.stride + 1);
    const i64 operands = live_rows * columns * dy_channels(channels) + channels * std::min<i64>(read_columns(), 16);
    const i64 totals_bytes = 4 * down * across * row_sums() * (lanes() + 1);
    return {32 * warps(), filter_rows() * row_sums() + operands + 32, std::max(stages * stage_bytes(), totals_bytes)};
  }

  // The cycles for which one tile keeps a multiprocessor busy.
  double tile_work() const {
    const i64 reads = read_rows(filter_rows()) * read_columns();
    const i64 multiplies = rows * columns * filter_rows() * row_sums();
    const i64 instructions = multiplies + reads * (1 + channels) + rows * columns * (1 + dy_channels(channels)) + 120;
    const double copying = real(x_values() / x_vector() + dy_values() / dy_vector()) / 32 * 3;
    return real(warps()) * overlapped({real(instructions) / 4, real(reads + rows * columns) * read_cycles()}) + copying;
  }

  Prediction predict(const Device& device) const {
    const i64 parts = shares(device);
    const i64 blocks = ceil_div(parts * share_blocks(), device.multiprocessors);
    const i64 resident = std::min(blocks, resident_blocks(device, footprint()));
    const double rounds = real(ceil_div(tiles(), parts));
    // Each of the four schedulers needs two warps, and the fullest sets the pace.
    const double work =
        tile_work() * real(std::max<i64>(6, round_up(resident * warps(), 4))) / real(resident * warps());
    const double l2 = real(stage_bytes()) / kL2BytesPerCycle;
    const double trip = 2 * kMemoryLatency + l2 + tile_work() * std::max(1.0, 8 / real(warps()));
    const double waiting = real(ceil_div(blocks, resident)) * trip / real(stages);
    const double dram = sliced_dram_cycles(product, device, block_channels);
    const double walking =
        overlapped({rounds * real(blocks) * work, rounds * real(blocks) * l2, rounds * waiting, dram});
    const double totals = real(filter_rows() * (200 + blocks * row_sums() * (2 * warps() + lanes() / 4)));
    Prediction prediction{
        .us = kernel_us(device, kMemoryLatency + real(resident) * std::min(work, l2) + walking + totals),
        .waves = ceil_div(blocks, resident) * ceil_div(tiles(), parts),
        .resident_blocks = resident,
        .arithmetic = rounds * real(blocks) * work,
        .dram = dram,
        .l2 = rounds * real(blocks) * l2,
        .output = totals,
        .waiting = rounds * waiting};
    prediction.add_launches(partial_sums_us(product, device, parts));
    return prediction;
  }
};

// Weight gradients of depthwise layers and narrow groups, which would leave a tensor core's tile nearly empty.
class DepthwiseWgradFamily final : public ProductFamily {
 public:
  std::string_view name() const override { return "depthwise_wgrad"; }
  bool takes_varying_weights() const override { return true; }

  Reason misfit(const Product& product) const override {
    if (!product.wgrad) return "computes only weight gradients";
    if (product.output.elements().varies()) return kNeedsFixedSizes;
    if (product.groups() == 1 || 8 % product.weights.channels != 0 || 8 % product.input.channels != 0) {
      return "needs several groups, each of 1, 2, 4 or 8 channels and 1, 2, 4 or 8 filters";
    }
    return product.input.channels * product.element_bytes() > 16 ? kFiltersTooWide : patch_misfit(product);
  }

  Reason pointless(const Product& product, const Device& device, const Config::Entry& setting) const override {
    if (setting.first == "stage" && std::get<i64>(setting.second) > 1 && !device.has_async_copy()) {
      return "a pipeline gains nothing without cp.async";
    }
    return pointless_for_pieces(product, setting);
  }

  Assessment assess(const Product& product, const Device& device, const Config& config) const override {
    const Tiling tiling(product, config);
    if (const Reason reason = tiling.refusal(); !reason.empty()) return {.refusal = reason};
    if (tiling.stages < 1 || tiling.stages > 8 || tiling.split < 0 || tiling.split > 1) return {.refusal = kOutOfRange};
    if (tiling.dy_channels(tiling.channels) * product.element_bytes() > 16) return {.refusal = kFiltersTooWide};
    const Footprint footprint = tiling.footprint();
    if (const Reason reason = footprint_refusal(device, footprint); !reason.empty()) return {.refusal = reason};
    if (std::max(tiling.tiles_formula().most(), tiling.share_blocks()) > kMostBlocks)
      return {.refusal = kTooManyBlocks};
    const i64 shares = tiling.shares(device);
    Reason waste = tiling.waste();
    if (tiling.split == 1 && shares == 1) waste = kGpuAlreadyFull;
    if (tiling.stages > ceil_div(tiling.tiles(), shares)) waste = "has more stages than a block has tiles";
    return {.waste = waste,
            .prediction = tiling.predict(device),
            .shared_bytes = footprint.shared_bytes,
            .takes_only_pointers = shares == 1};
  }

  Core build(const Product& product, const Device& device, const Config& config) const override {
    const Tiling tiling(product, config);
    const Footprint footprint = tiling.footprint();
    const i64 shares = tiling.shares(device);
    const i64 blocks = shares * tiling.share_blocks();
    Kernel kernel = kernel_for(product);
    kernel.headers = {shares == 1 ? "depthwise_wgrad/direct_output.cuh" : "depthwise_wgrad/partial_output.cuh",
                      "depthwise_wgrad/kernel.cuh"};
    kernel.add_constants(tiling.constants(tiling.filter_rows()));
    kernel.add_constants({{"patch_height", tiling.patch_height()},
                          {"patch_width", tiling.patch_width()},
                          {"patch_vector", tiling.x_vector()},
                          {"dy_vector", tiling.dy_vector()},
                          {"stages", tiling.stages},
                          {"tiles", tiling.tiles_formula()},
                          {"shares", shares}});
    add_tensors(kernel, product, shares);
    kernel.launch.grid[0] = blocks;
    kernel.launch.block[0] = footprint.threads;
    kernel.launch.shared_bytes = footprint.shared_bytes;
    kernel.resident_blocks = std::min(resident_blocks(device, footprint), ceil_div(blocks, device.multiprocessors));
    return {kernel, shares};
  }
};

}  // namespace

const ProductFamily& depthwise_wgrad_family() {
  static const DepthwiseWgradFamily family;
  return family;
}

}  // namespace convtune
