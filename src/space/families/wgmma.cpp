#include <numeric>

#include "space/chain_kernel.hpp"
#include "space/families/hopper_family.hpp"
#include "space/families/hopper_maps.hpp"

namespace convtune {
namespace {

using hopper::Multicast;
using hopper::PixelSource;
using hopper::Tile;

// Otherwise TMA gathers them from windows.
bool pixels_are_matrix(const Product& product) { return product.wgrad || product.is_pointwise(); }
bool weights_are_matrix(const Product& product) { return !product.wgrad || product.is_pointwise(); }

i64 loaded_pixels(const Tile& tile) { return tile.block_pixels() / (tile.multicast == Multicast::pixels ? 2 : 1); }

// What the producer keeps when it copies: a window for each of its rows, or a tap for each of its columns.
i64 copy_registers(const Tile& tile, const Product& product) {
  if (product.wgrad)
    return 16 + (product.is_pointwise() ? 0 : 3 * ceil_div(tile.block_filters(), 8 * product.weight_vector()));
  const i64 phase = product.phases() > 1 ? 8 : 0;
  if (product.input_transposed()) return 4;
  const i64 lanes_per_row = std::gcd<i64>(8, tile.stage_channels / product.input_vector());
  return phase + ceil_div(tile.block_pixels() * lanes_per_row, 128) * (product.is_padded() ? 2 : 1);
}

PixelSource pixel_source(const Tile& tile, const Product& product) {
  const i64 bytes = tile.block_pixels() * tile.row_bytes();
  return {.image_parts = product.image_pixels(),
          .tile_parts = tile.block_pixels(),
          .load_bytes = bytes,
          .stage_bytes = bytes,
          .copy_registers = copy_registers(tile, product)};
}

std::vector<std::string> feed_headers(const Tile& tile, const Product& product) {
  if (tile.copied) return {pixel_loader(product), weight_loader(product), "wgmma/copied_pixels.cuh"};
  return {pixels_are_matrix(product) ? "wgmma/matrix_pixels.cuh" : "wgmma/im2col_pixels.cuh",
          weights_are_matrix(product) ? "hopper/tma_weights.cuh" : "wgmma/im2col_weights.cuh", "wgmma/stage_rows.cuh"};
}

void add_operand_maps(Kernel& kernel, const Tile& tile, const hopper::Plan& plan, const Product& product) {
  const i64 box_parts = !product.input_transposed() && loaded_pixels(tile) > hopper::kMostBoxSide ? 2 : 1;
  kernel.add_constants({{"box_parts", box_parts}});
  hopper::add_map(kernel, "input_map",
                  pixels_are_matrix(product) ? hopper::pixel_map(tile, product, box_parts)
                                             : hopper::im2col_map(product, tile.stage_channels, loaded_pixels(tile)));
  const i64 positions = tile.stage_channels / (tile.multicast == Multicast::weights ? 2 : 1);
  hopper::add_map(kernel, "weight_map",
                  weights_are_matrix(product) ? hopper::weight_map(tile, plan, product)
                                              : hopper::im2col_map(product, tile.weight_panel(product), positions));
}

void add_shortcut(Kernel& kernel, const Tile& tile, const hopper::Plan& plan, const ChainProblem& chain) {
  Product shortcut = product_of(*chain.shortcut);
  shortcut.input.at = {chain.buffer_of(ChainTensor::Role::shortcut_input)};
  shortcut.weights.at = {chain.buffer_of(ChainTensor::Role::shortcut_weights)};
  kernel.add_constants(
      {{"shortcut_stride_y", shortcut.height().stride}, {"shortcut_stride_x", shortcut.width().stride}});
  hopper::add_map(kernel, "shortcut_map", hopper::im2col_map(shortcut, tile.stage_channels, loaded_pixels(tile)));
  hopper::add_map(kernel, "shortcut_weight_map", hopper::weight_map(tile, plan, shortcut));
}

// Implicit GEMM that loads one tap of a run of output pixels at a time.
class WgmmaFamily final : public hopper::WarpSpecialisedFamily {
 public:
  std::string_view name() const override { return "wgmma"; }
  bool takes_varying_weights() const override { return true; }

  bool fuses(const ChainProblem& chain) const override {
    const auto can_gather = [](const ProductProblem& shortcut) {
      return shortcut.axes.size() < 3 && shortcut.channels % 8 == 0 && hopper::im2col_can_address(product_of(shortcut));
    };
    return chain.pool.empty() && (!chain.prologue || is_pointwise(chain.layers[0])) &&
           (!chain.shortcut || can_gather(*chain.shortcut)) && WarpSpecialisedFamily::fuses(chain);
  }

  Assessment assess(const Product& product, const Device& device, const Config& config) const override {
    const Tile tile(config, product);
    if (const Reason reason = hopper::tile_refusal(tile, product); !reason.empty()) return {.refusal = reason};
    if (!tile.copied && !hopper::im2col_can_address(product)) {
      return {.refusal = "the stride, the padding or the filter is too large for an im2col tensor map"};
    }
    if (product.has_moments() && product.image_pixels() % tile.consumer_pixels() != 0) {
      return {.refusal = "moments need runs of pixels that lie within one image"};
    }
    Assessment assessment = assess_plan(tile, pixel_source(tile, product), product, device);
    if (product.has_moments())
      assessment.prediction.add_launches(
          merging_us(*product.chain, device, product.image_pixels() / tile.consumer_pixels()));
    const i64 step = tile.pixels_on_m ? 64 : (product.input_transposed() ? 64 : 8) * tile.pixel_parts();
    if (smaller_tile_suffices(product.pixels(), tile.block_pixels(), step)) assessment.waste = kTileTooLarge;
    return assessment;
  }

  Core build(const Product& product, const Device& device, const Config& config) const override {
    const Tile tile(config, product);
    const PixelSource source = pixel_source(tile, product);
    const hopper::Plan plan = hopper::make_plan(tile, source, product, device);
    Kernel kernel = kernel_of(tile, source, plan, product, feed_headers(tile, product));
    if (!tile.copied) add_operand_maps(kernel, tile, plan, product);
    if (plan.tma_store)
      hopper::add_map(kernel, "output_map", hopper::run_map(product, plan.panel_filters, tile.consumer_pixels()));
    if (product.shortcut_channels() > 0) add_shortcut(kernel, tile, plan, *product.chain);
    const Size image_parts = product.image_pixels() / tile.consumer_pixels();
    kernel.add_constants({{"image_parts", image_parts}});
    return {kernel, plan.shares, image_parts};
  }
};

}  // namespace

const ProductFamily& wgmma_family() {
  static const WgmmaFamily family;
  return family;
}

}  // namespace convtune
