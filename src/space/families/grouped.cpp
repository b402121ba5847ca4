#include <algorithm>

#include "space/families/patch_block.hpp"

namespace convtune {
namespace {

i64 weight_registers(const Product& product) { return product.taps() * 2 * ceil_div(product.group_channels(), 8); }

struct Tiling {
  Tiling(const Product& product, const Config& config)
      : block(product, even_tile(product.height().positions().typical(), config.number("tile_height")),
              even_tile(product.width().positions().typical(), config.number("tile_width")),
              config.number("block_channels")),
        pixel_warps(config.number("pixel_warps")),
        footprint{2 * block.channels * pixel_warps,
                  weight_registers(product) + (product.epilogue.residual || product.epilogue.scale ? 68 : 52),
                  block.patch_pixels() * (2 * block.channels + 16)} {}

  static bool in_range(const Config& config) {
    const auto names = {"tile_height", "tile_width", "block_channels", "pixel_warps"};
    return std::all_of(names.begin(), names.end(),
                       [&](const char* name) { return config.number(name) >= 1 && config.number(name) <= 512; });
  }

  i64 pixel_steps() const { return ceil_div(block.rows * block.columns, 16 * pixel_warps); }

  // Shared memory is the limit: an ldmatrix takes four cycles, and a scattered global access eight.
  double work(const Product& product) const {
    const i64 matrix_loads = product.taps() * ceil_div(product.group_channels(), 16);
    return real(footprint.threads / 32 * (pixel_steps() * (4 * matrix_loads + 16) + 8 * weight_registers(product)));
  }

  PatchBlock block;
  i64 pixel_warps;
  Footprint footprint;
};

// Narrow groups, several to one mma.sync.
class GroupedFamily final : public ProductFamily {
 public:
  std::string_view name() const override { return "grouped"; }

  Reason misfit(const Product& product) const override {
    if (product.wgrad) return kNoWeightGradients;
    const i64 width = product.group_channels();
    if (product.groups() == 1 || width == 1 || 32 % width != 0 || product.group_filters() != width ||
        product.channels() % 16 != 0) {
      return "needs groups of 2, 4, 8, 16 or 32 channels with as many filters, and a multiple of 16 in all";
    }
    if (product.element_bytes() != 2) return "needs f16 or bf16 operands";
    if (product.is_volume()) return "needs one or two spatial axes";
    if (product.phases() > 1) return "needs stride 1 in a transposed convolution or a data gradient";
    if (const Reason reason = patch_misfit(product); !reason.empty()) return reason;
    return weight_registers(product) > 200 ? kFiltersTooLarge : "";
  }

  Reason pointless(const Product& product, const Device& /*device*/, const Config::Entry& setting) const override {
    const i64 size = std::get<i64>(setting.second);
    const bool too_tall = setting.first == "tile_height" && size >= 2 * product.height().positions().typical();
    const bool too_wide = setting.first == "tile_width" && size >= 2 * product.width().positions().typical();
    if (too_tall || too_wide) return kTileTooLarge;
    return setting.first == "tile_width" && size > 64 && product.height().positions().typical() > 1 ? kTileTooFlat : "";
  }

  Assessment assess(const Product& product, const Device& device, const Config& config) const override {
    if (!Tiling::in_range(config)) return {.refusal = kOutOfRange};
    const Tiling tiling(product, config);
    const PatchBlock& block = tiling.block;
    if (product.channels() % block.channels != 0 || block.channels % std::max<i64>(16, product.group_channels()) != 0) {
      return {.refusal = "a block's channels are not whole groups that divide the layer's"};
    }
    if (const Reason reason = block.refusal(product, device, tiling.footprint); !reason.empty())
      return {.refusal = reason};
    return {.waste = 16 * (tiling.pixel_warps - 1) >= block.rows * block.columns ? "leaves warps without pixels" : "",
            .prediction = block.predict(product, device, tiling.footprint, tiling.work(product), &Prediction::shared),
            .shared_bytes = tiling.footprint.shared_bytes};
  }

  Core build(const Product& product, const Device& device, const Config& config) const override {
    const Tiling tiling(product, config);
    Kernel kernel = tiling.block.kernel(product, device, tiling.footprint);
    kernel.headers = {"grouped/kernel.cuh"};
    kernel.add_constants({{"tile_rows", tiling.block.rows},
                          {"tile_columns", tiling.block.columns},
                          {"pixel_warps", tiling.pixel_warps}});
    return {kernel};
  }
};

}  // namespace

const ProductFamily& grouped_family() {
  static const GroupedFamily family;
  return family;
}

}  // namespace convtune
