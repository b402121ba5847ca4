#include <algorithm>

#include "space/families/hopper_family.hpp"
#include "space/families/hopper_maps.hpp"

namespace convtune {
namespace {

using hopper::PixelSource;
using hopper::Tile;

// The rectangle of output pixels that a block takes, and its input.
struct Patch {
  // `widest` is the most output columns in a tile. At 8 the tile is a strip, in which no product is thrown away.
  Patch(i64 consumer_pixels, i64 parts, i64 widest, const Product& product) : strips(widest == 8) {
    const i64 out_width = product.width().outputs;
    columns = strips ? 8 : even_tile(out_width, std::min(widest, consumer_pixels));
    width = product.width().extent(columns);
    const i64 most_rows = strips ? consumer_pixels / 8 : (consumer_pixels - columns) / width + 1;
    tiles_down = ceil_div(product.height().outputs, most_rows * parts);
    consumer_rows = ceil_div(product.height().outputs, tiles_down * parts);
    height = product.height().extent(consumer_rows * parts);
    image_tiles = tiles_down * ceil_div(out_width, columns);
    // Slots that hold no output are still read.
    const i64 last_slot = strips ? (most_rows - 1) * width + 7 : consumer_pixels - 1;
    const i64 last_tap = (product.height().reach() - 1) * width + product.width().reach() - 1;
    read_pixels = std::max(height * width, (parts - 1) * consumer_rows * width + last_slot + last_tap + 1);
  }

  Patch(const Tile& tile, const Config& config, const Product& product)
      : Patch(tile.consumer_pixels(), tile.pixel_parts(), config.number("tile_width"), product) {}

  bool strips;
  i64 columns, consumer_rows, width, height, tiles_down, image_tiles, read_pixels;
};

PixelSource pixel_source(const Tile& tile, const Patch& patch, const Product& product) {
  return {.image_parts = patch.image_tiles * product.frames().outputs,
          .taps_per_load = product.frame_taps(),
          .load_bytes = patch.height * patch.width * tile.row_bytes(),
          .stage_bytes = patch.read_pixels * tile.row_bytes(),
          .copy_registers = 20};
}

// Implicit GEMM that loads each input patch once, for all taps.
class HaloFamily final : public hopper::WarpSpecialisedFamily {
 public:
  std::string_view name() const override { return "halo"; }

  Reason misfit(const Product& product) const override {
    if (product.wgrad) return kNoWeightGradients;
    if (product.height().stride != 1 || product.width().stride != 1 || product.phases() > 1) return "needs stride 1";
    if (product.frame_taps() == 1 || product.frame_taps() > 64) return "needs a filter of 2 to 64 taps in a frame";
    return WarpSpecialisedFamily::misfit(product);
  }

  Reason pointless(const Product& product, const Device& device, const Config::Entry& setting) const override {
    if (setting.first == "tile_width") {
      const i64 widest = std::get<i64>(setting.second);
      return widest > 32 && widest / 2 >= product.width().outputs ? "a narrower limit gives the same tile" : "";
    }
    return WarpSpecialisedFamily::pointless(product, device, setting);
  }

  Assessment assess(const Product& product, const Device& device, const Config& config) const override {
    const Tile tile(config, product);
    if (const Reason reason = hopper::tile_refusal(tile, product); !reason.empty()) return {.refusal = reason};
    if (tile.multicast == hopper::Multicast::pixels || config.number("tile_width") < 8) return {.refusal = kOutOfRange};
    if (product.groups() > 1 && product.group_filters() % tile.block_filters() != 0)
      return {.refusal = hopper::kStraddlesGroups};
    const Patch patch(tile, config, product);
    if (std::max(patch.width, patch.height) > hopper::kMostBoxSide)
      return {.refusal = "the patch is more than 256 pixels on a side"};
    Assessment assessment = assess_plan(tile, pixel_source(tile, patch, product), product, device);
    const i64 fewer = tile.consumer_pixels() - (tile.pixels_on_m ? 64 : 8);
    const bool one_suffices = tile.pixel_parts() > 1 && patch.consumer_rows >= product.height().outputs;
    if (one_suffices ||
        (fewer > 0 &&
         Patch(fewer, tile.pixel_parts(), config.number("tile_width"), product).image_tiles == patch.image_tiles)) {
      assessment.waste = kTileTooLarge;
    }
    return assessment;
  }

  Core build(const Product& product, const Device& device, const Config& config) const override {
    const Tile tile(config, product);
    const Patch patch(tile, config, product);
    const PixelSource source = pixel_source(tile, patch, product);
    const hopper::Plan plan = hopper::make_plan(tile, source, product, device);
    using Headers = std::vector<std::string>;
    Kernel kernel =
        kernel_of(tile, source, plan, product,
                  tile.copied ? Headers{weight_loader(product), "halo/copied_pixels.cuh", "hopper/copied_weights.cuh"}
                              : Headers{"halo/tma_pixels.cuh", "hopper/tma_weights.cuh"});
    kernel.add_constants({{"strips", patch.strips},
                          {"tile_columns", patch.columns},
                          {"consumer_rows", patch.consumer_rows},
                          {"patch_width", patch.width},
                          {"patch_height", patch.height},
                          {"patch_vector", product.input_vector()}});
    if (!tile.copied) {
      hopper::add_map(kernel, "input_map", hopper::patch_map(product, tile.stage_channels, patch.width, patch.height));
      hopper::add_map(kernel, "weight_map", hopper::weight_map(tile, plan, product));
    }
    if (plan.tma_store) {
      hopper::add_map(kernel, "output_map",
                      hopper::rectangle_map(product, plan.panel_filters, patch.columns, patch.consumer_rows));
    }
    return {kernel};
  }
};

}  // namespace

const ProductFamily& halo_family() {
  static const HaloFamily family;
  return family;
}

}  // namespace convtune
