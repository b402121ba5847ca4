#include <algorithm>

#include "space/chain_kernel.hpp"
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
    const Size out_width = product.width().outputs;
    const i64 out_height = product.height().outputs.typical();
    // A consumer's rectangle is whole windows of a pool.
    const i64 row_step = product.has_pool() ? product.chain->pool[0].stride : 1;
    const i64 column_step = product.has_pool() ? product.chain->pool[1].stride : 1;
    columns = strips ? 8 : round_up(even_tile(out_width, std::min(widest, consumer_pixels)), column_step);
    width = product.width().extent(columns);
    const i64 most_rows = strips ? consumer_pixels / 8 : (consumer_pixels - columns) / width + 1;
    fits = most_rows >= row_step && columns % column_step == 0 && columns <= consumer_pixels;
    const i64 tiles_down = ceil_div(out_height, std::max<i64>(1, most_rows / row_step) * row_step * parts);
    consumer_rows = round_up(ceil_div(out_height, tiles_down * parts), row_step);
    height = product.height().extent(consumer_rows * parts);
    image_tiles = ceil_div(product.height().outputs, consumer_rows * parts) * ceil_div(out_width, columns);
    // Slots that hold no output are still read.
    const i64 last_slot = strips ? (most_rows - 1) * width + 7 : consumer_pixels - 1;
    const i64 last_tap = (product.height().reach() - 1) * width + product.width().reach() - 1;
    read_pixels = std::max(height * width, (parts - 1) * consumer_rows * width + last_slot + last_tap + 1);
  }

  Patch(const Tile& tile, const Config& config, const Product& product)
      : Patch(tile.consumer_pixels(), tile.pixel_parts(), config.number("tile_width"), product) {}

  bool strips, fits;
  i64 columns, consumer_rows, width, height, read_pixels;
  Size image_tiles;
};

PixelSource pixel_source(const Tile& tile, const Patch& patch, const Product& product) {
  return {.image_parts = patch.image_tiles * product.frames().outputs,
          .taps_per_load = product.frame_taps(),
          .load_bytes = patch.height * patch.width * tile.row_bytes(),
          .stage_bytes = patch.read_pixels * tile.row_bytes(),
          .copy_registers = 20};
}

// The rectangles of one image, one for each consumer that has pixels of its own.
Size image_parts(const Tile& tile, const Patch& patch, const Product& product) {
  return patch.image_tiles * product.frames().outputs * tile.pixel_parts();
}

// Implicit GEMM that loads each input patch once, for all taps.
class HaloFamily final : public hopper::WarpSpecialisedFamily {
 public:
  std::string_view name() const override { return "halo"; }

  bool fuses(const ChainProblem& chain) const override {
    const auto tiles = [](const Axis& window) {
      return window.filter == window.stride && window.pad_begin + window.pad_end == 0;
    };
    return !chain.shortcut && std::ranges::all_of(chain.pool, tiles) && WarpSpecialisedFamily::fuses(chain);
  }

  Reason misfit(const Product& product) const override {
    if (product.wgrad) return kNoWeightGradients;
    if (product.height().stride != 1 || product.width().stride != 1 || product.phases() > 1) return "needs stride 1";
    if (product.frame_taps() == 1 || product.frame_taps() > 64)
      return "needs a filter of 2 to 64 taps in height and width";
    return WarpSpecialisedFamily::misfit(product);
  }

  Reason pointless(const Product& product, const Device& device, const Config::Entry& setting) const override {
    if (setting.first == "tile_width") {
      const i64 widest = std::get<i64>(setting.second);
      return widest > 32 && widest / 2 >= product.width().outputs.typical() ? "a narrower limit gives the same tile"
                                                                            : "";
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
    if (!patch.fits) return {.refusal = "the tile is not whole windows of the pool"};
    Assessment assessment = assess_plan(tile, pixel_source(tile, patch, product), product, device);
    if (product.has_moments())
      assessment.prediction.add_launches(merging_us(*product.chain, device, image_parts(tile, patch, product)));
    const i64 fewer = tile.consumer_pixels() - (tile.pixels_on_m ? 64 : 8);
    const bool one_suffices = tile.pixel_parts() > 1 && patch.consumer_rows >= product.height().outputs.typical();
    if (one_suffices || (fewer > 0 && !product.has_pool() &&
                         Patch(fewer, tile.pixel_parts(), config.number("tile_width"), product).image_tiles.typical() ==
                             patch.image_tiles.typical())) {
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
                              : Headers{"halo/tma_pixels.cuh", "hopper/tma_weights.cuh", "halo/stage_rows.cuh"});
    kernel.add_constants({{"strips", patch.strips},
                          {"tile_columns", patch.columns},
                          {"consumer_rows", patch.consumer_rows},
                          {"patch_width", patch.width},
                          {"patch_height", patch.height},
                          {"image_parts", image_parts(tile, patch, product)},
                          {"image_tiles", source.image_parts},
                          {"patch_vector", product.input_vector()}});
    if (!tile.copied) {
      hopper::add_map(kernel, "input_map", hopper::patch_map(product, tile.stage_channels, patch.width, patch.height));
      hopper::add_map(kernel, "weight_map", hopper::weight_map(tile, plan, product));
    }
    if (plan.tma_store && product.keeps_output()) {
      hopper::add_map(kernel, "output_map",
                      hopper::rectangle_map(product, plan.panel_filters, patch.columns, patch.consumer_rows));
    }
    return {.kernel = kernel, .moment_parts = image_parts(tile, patch, product)};
  }
};

}  // namespace

const ProductFamily& halo_family() {
  static const HaloFamily family;
  return family;
}

}  // namespace convtune
