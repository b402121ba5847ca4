#include <algorithm>

#include "space/families/hopper_family.hpp"

namespace convtune {
namespace {

using hopper::PixelSource;
using hopper::Tile;

constexpr i64 kMostBoxSide = 256;

// The rectangle of output pixels that a block takes, and its input.
struct Patch {
  // `widest` is the most output columns in a tile. At 8 the tile is a strip, in which no product is thrown away.
  Patch(i64 consumer_pixels, i64 parts, i64 widest, const Problem& problem) : strips(widest == 8) {
    const i64 out_width = problem.width().output();
    columns = strips ? 8 : ceil_div(out_width, ceil_div(out_width, std::min(widest, consumer_pixels)));
    width = patch_extent(problem.width(), columns);
    const i64 most_rows = strips ? consumer_pixels / 8 : (consumer_pixels - columns) / width + 1;
    tiles_down = ceil_div(problem.height().output(), most_rows * parts);
    consumer_rows = ceil_div(problem.height().output(), tiles_down * parts);
    height = patch_extent(problem.height(), consumer_rows * parts);
    image_tiles = tiles_down * ceil_div(out_width, columns);
    // Slots that hold no output are still read.
    const i64 last_slot = strips ? (most_rows - 1) * width + 7 : consumer_pixels - 1;
    const i64 last_tap = (problem.height().reach() - 1) * width + problem.width().reach() - 1;
    read_pixels = std::max(height * width, (parts - 1) * consumer_rows * width + last_slot + last_tap + 1);
  }

  Patch(const Tile& tile, const Config& config, const Problem& problem)
      : Patch(tile.consumer_pixels(), tile.pixel_parts(), config.number("tile_width"), problem) {}

  bool strips;
  i64 columns, consumer_rows, width, height, tiles_down, image_tiles, read_pixels;
};

PixelSource pixel_source(const Tile& tile, const Patch& patch, const Problem& problem) {
  return {.tiles = {.per_batch = patch.image_tiles},
          .taps_per_load = problem.taps(),
          .load_bytes = patch.height * patch.width * tile.row_bytes(),
          .stage_bytes = patch.read_pixels * tile.row_bytes(),
          .copy_registers = 20};
}

// Implicit GEMM that loads each input patch once, for all taps.
class HaloFamily final : public hopper::WarpSpecialisedFamily {
 public:
  std::string_view name() const override { return "halo"; }

  Reason misfit(const Problem& problem) const override {
    if (problem.height().stride != 1 || problem.width().stride != 1) return "needs stride 1";
    if (problem.taps() == 1 || problem.taps() > 64) return "needs a filter of 2 to 64 taps";
    return WarpSpecialisedFamily::misfit(problem);
  }

  Reason pointless(const Problem& problem, const Device& device, const Config::Entry& setting) const override {
    if (setting.first == "tile_width") {
      const i64 widest = std::get<i64>(setting.second);
      return widest > 32 && widest / 2 >= problem.width().output() ? "a narrower limit gives the same tile" : "";
    }
    return WarpSpecialisedFamily::pointless(problem, device, setting);
  }

  Assessment assess(const Problem& problem, const Device& device, const Config& config) const override {
    const Tile tile(config);
    if (const Reason reason = hopper::tile_refusal(tile, problem); !reason.empty()) return {.refusal = reason};
    if (tile.multicast == hopper::Multicast::pixels || config.number("tile_width") < 8) return {.refusal = kOutOfRange};
    const Patch patch(tile, config, problem);
    if (std::max(patch.width, patch.height) > kMostBoxSide)
      return {.refusal = "the patch is more than 256 pixels on a side"};
    Assessment assessment = assess_plan(tile, pixel_source(tile, patch, problem), problem, device);
    const i64 fewer = tile.consumer_pixels() - (tile.pixels_on_m ? 64 : 8);
    const bool one_suffices = tile.pixel_parts() > 1 && patch.consumer_rows >= problem.height().output();
    if (one_suffices ||
        (fewer > 0 &&
         Patch(fewer, tile.pixel_parts(), config.number("tile_width"), problem).image_tiles == patch.image_tiles)) {
      assessment.waste = kTileTooLarge;
    }
    return assessment;
  }

  Core build(const Problem& problem, const Device& device, const Config& config) const override {
    const Tile tile(config);
    const Patch patch(tile, config, problem);
    const PixelSource source = pixel_source(tile, patch, problem);
    const hopper::Plan plan = hopper::make_plan(tile, source, problem, device);
    const Axis& y = problem.height();
    const Axis& x = problem.width();
    Kernel kernel = kernel_of(tile, source, plan, problem);
    kernel.add_constants({{"strips", patch.strips},
                          {"tile_columns", patch.columns},
                          {"consumer_rows", patch.consumer_rows},
                          {"patch_width", patch.width},
                          {"patch_height", patch.height}});
    if (!tile.copied) {
      kernel.add_argument("input_map", "const TensorMap",
                          hopper::dense_map(Buffer::a, {problem.channels, x.size, y.size, 1},
                                            {tile.stage_channels, patch.width, patch.height, 1}));
    }
    if (plan.tma_store) {
      kernel.add_argument("output_map", "const TensorMap",
                          hopper::dense_map(Buffer::out, {problem.filters, x.output(), y.output(), 1},
                                            {plan.panel_filters, patch.columns, patch.consumer_rows, 1}));
    }
    return {kernel};
  }
};

}  // namespace

const Family& halo_family() {
  static const HaloFamily family;
  return family;
}

}  // namespace convtune
