#include <algorithm>

#include "space/families/patch_block.hpp"
#include "space/families/quads.hpp"

namespace convtune {
namespace {

constexpr i64 kFewestTaps = 27;          // with fewer, the depthwise family is faster
constexpr double kMultiplyCycles = 1.6;  // of a multiprocessor, for one mma.sync
constexpr double kWideAccessCycles = 5;  // for 16 bytes of shared memory in each lane
constexpr double kOutputAccesses = 4;    // staging an output, loading it again and storing it

i64 even_side(const Sweep& axis, i64 limit) { return round_up(even_tile(axis.positions(), limit), 2); }

struct Tiling {
  Tiling(const Product& product, const Config& config)
      : block(product, even_side(product.height(), config.number("tile_height")),
              even_side(product.width(), config.number("tile_width")), config.number("block_channels")),
        quads{block.rows, block.columns, product.height().filter, product.width().filter,
              config.number("pixel_warps")} {}

  i64 warps() const { return block.channels / 8 * quads.warps; }
  i64 row_pixels() const { return Quads::row_pixels(block.patch_width); }

  Footprint footprint(const Product& product) const {
    const i64 pixels = block.patch_height * row_pixels() + block.rows * block.columns;
    return {32 * warps(), quads.registers() + 12 + 8 * product.epilogue.bias_tables(),
            pixels * Quads::pixel_bytes(block.channels) + 2 * block.channels * product.taps()};
  }

  double work() const {
    const double accesses = real(quads.loads()) + kOutputAccesses * real(quads.lane_outputs()) / 8;
    // A block that has an odd number of vectors shares sectors with its neighbours.
    return real(round_up(block.channels, 16) / 8 * quads.warps) *
           overlapped(
               {kMultiplyCycles * quads.multiplies(), kWideAccessCycles * accesses + real(quads.weight_registers())});
  }

  PatchBlock block;
  Quads quads;
};

// Large filters, one for each channel, on the tensor cores.
class DepthwiseMmaFamily final : public ProductFamily {
 public:
  std::string_view name() const override { return "depthwise_mma"; }

  Reason misfit(const Product& product) const override {
    if (product.wgrad) return kNoWeightGradients;
    if (product.group_channels() != 1 || product.group_filters() != 1 || product.groups() % 8 != 0)
      return "needs a multiple of 8 groups, each of one channel and one filter";
    if (product.element_bytes() != 2 || product.output.element_bytes != 2) return "needs f16 or bf16 throughout";
    const auto suits = [](const Sweep& axis) {
      return axis.stride == 1 && axis.dilation == 1 && Quads::suits_filter(axis.filter);
    };
    if (product.is_volume() || !suits(product.height()) || !suits(product.width()) || product.taps() < kFewestTaps)
      return "needs a 2D filter of 27 or more taps with odd sides up to 9, and no stride or dilation";
    return patch_misfit(product);
  }

  Reason pointless(const Product& product, const Device& /*device*/, const Config::Entry& setting) const override {
    const i64 size = std::get<i64>(setting.second);
    const bool too_tall = setting.first == "tile_height" && size >= 2 * product.height().positions().typical();
    const bool too_wide = setting.first == "tile_width" && size >= 2 * product.width().positions().typical();
    return (too_tall || too_wide) && size > 8 ? kTileTooLarge : "";
  }

  Assessment assess(const Product& product, const Device& device, const Config& config) const override {
    const auto names = {"tile_height", "tile_width", "block_channels", "pixel_warps"};
    const auto in_range = [&](const char* name) { return config.number(name) >= 1 && config.number(name) <= 256; };
    if (!std::ranges::all_of(names, in_range)) return {.refusal = kOutOfRange};
    const Tiling tiling(product, config);
    const PatchBlock& block = tiling.block;
    if (block.channels % 8 != 0 || product.channels() % block.channels != 0)
      return {.refusal = "a block's channels are not a multiple of 8 that divides the layer's"};
    if (!tiling.quads.fits()) return {.refusal = kTooFewWarps};
    const Footprint footprint = tiling.footprint(product);
    if (const Reason reason = block.refusal(product, device, footprint); !reason.empty()) return {.refusal = reason};
    return {.prediction = block.predict(product, device, footprint, tiling.work(), &Prediction::tensor),
            .shared_bytes = footprint.shared_bytes};
  }

  Core build(const Product& product, const Device& device, const Config& config) const override {
    const Tiling tiling(product, config);
    Kernel kernel = tiling.block.kernel(product, device, tiling.footprint(product));
    kernel.headers = {"depthwise_mma/kernel.cuh"};
    kernel.add_constants({{"tile_rows", tiling.block.rows},
                          {"tile_columns", tiling.block.columns},
                          {"pixel_warps", tiling.quads.warps},
                          {"patch_row_pixels", tiling.row_pixels()}});
    return {kernel};
  }
};

}  // namespace

const ProductFamily& depthwise_mma_family() {
  static const DepthwiseMmaFamily family;
  return family;
}

}  // namespace convtune
