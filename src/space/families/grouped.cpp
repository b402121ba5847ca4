#include <algorithm>

#include "space/families/patch_block.hpp"

namespace convtune {
namespace {

i64 weight_registers(const Problem& problem) { return problem.taps() * 2 * ceil_div(problem.group_channels(), 8); }

// The size, at most `limit`, that cuts an extent into equal tiles.
i64 even_tile(i64 extent, i64 limit) { return ceil_div(extent, ceil_div(extent, limit)); }

struct Tiling {
  Tiling(const Problem& problem, const Config& config)
      : block(problem, even_tile(problem.height().output(), config.number("tile_height")),
              even_tile(problem.width().output(), config.number("tile_width")), config.number("block_channels")),
        pixel_warps(config.number("pixel_warps")),
        footprint{2 * block.channels * pixel_warps, weight_registers(problem) + 52,
                  block.patch_pixels() * (2 * block.channels + 16)} {}

  static bool in_range(const Config& config) {
    const auto names = {"tile_height", "tile_width", "block_channels", "pixel_warps"};
    return std::all_of(names.begin(), names.end(),
                       [&](const char* name) { return config.number(name) >= 1 && config.number(name) <= 512; });
  }

  i64 pixel_steps() const { return ceil_div(block.rows * block.columns, 16 * pixel_warps); }

  // Shared memory is the limit: an ldmatrix takes four cycles, and a scattered global access eight.
  double work(const Problem& problem) const {
    const i64 matrix_loads = problem.taps() * ceil_div(problem.group_channels(), 16);
    return real(footprint.threads / 32 * (pixel_steps() * (4 * matrix_loads + 16) + 8 * weight_registers(problem)));
  }

  PatchBlock block;
  i64 pixel_warps;
  Footprint footprint;
};

// Narrow groups, several to one mma.sync.
class GroupedFamily final : public Family {
 public:
  std::string_view name() const override { return "grouped"; }
  bool runs_on(const Device& device) const override { return device.arch >= 75; }

  Reason misfit(const Problem& problem) const override {
    const i64 width = problem.group_channels();
    if (problem.groups == 1 || width == 1 || 32 % width != 0 || problem.group_filters() != width ||
        problem.channels % 16 != 0) {
      return "needs groups of 2, 4, 8, 16 or 32 channels with as many filters, and a multiple of 16 in all";
    }
    if (std::max({problem.height().stride, problem.width().stride, problem.height().reach(), problem.width().reach()}) >
        128)
      return "the stride or the filter spans more than 128 pixels";
    return weight_registers(problem) > 200 ? kFiltersTooLarge : "";
  }

  Reason pointless(const Problem& problem, const Device& /*device*/, const Config::Entry& setting) const override {
    const i64 size = std::get<i64>(setting.second);
    const bool too_tall = setting.first == "tile_height" && size >= 2 * problem.height().output();
    const bool too_wide = setting.first == "tile_width" && size >= 2 * problem.width().output();
    return too_tall || too_wide ? kTileTooLarge : "";
  }

  Assessment assess(const Problem& problem, const Device& device, const Config& config) const override {
    if (!Tiling::in_range(config)) return {.refusal = kOutOfRange};
    const Tiling tiling(problem, config);
    const PatchBlock& block = tiling.block;
    if (problem.channels % block.channels != 0 || block.channels % std::max<i64>(16, problem.group_channels()) != 0) {
      return {.refusal = "a block's channels are not whole groups that divide the layer's"};
    }
    if (const Reason reason = block.refusal(problem, device, tiling.footprint); !reason.empty())
      return {.refusal = reason};
    return {.waste = 16 * (tiling.pixel_warps - 1) >= block.rows * block.columns ? "leaves warps without pixels" : "",
            .predicted_us = block.predict_us(problem, device, tiling.footprint, tiling.work(problem)),
            .shared_bytes = tiling.footprint.shared_bytes};
  }

  Core build(const Problem& problem, const Device& device, const Config& config) const override {
    const Tiling tiling(problem, config);
    Kernel kernel = tiling.block.kernel(problem, device, tiling.footprint);
    kernel.headers = {"grouped/kernel.cuh"};
    kernel.add_constants({{"tile_rows", tiling.block.rows},
                          {"tile_columns", tiling.block.columns},
                          {"pixel_warps", tiling.pixel_warps}});
    return {kernel};
  }
};

}  // namespace

const Family& grouped_family() {
  static const GroupedFamily family;
  return family;
}

}  // namespace convtune
