#include <algorithm>

#include "space/families/hopper_family.hpp"

namespace convtune {
namespace {

using hopper::Multicast;
using hopper::PixelSource;
using hopper::Tile;

i64 lower_corner(const Axis& axis) { return -axis.pad_begin; }
i64 upper_corner(const Axis& axis) { return axis.pad_end - (axis.reach() - 1); }

bool im2col_can_address(const Axis& axis) {
  const auto fits_a_byte = [](i64 corner) { return corner >= -128 && corner <= 127; };
  return fits_a_byte(lower_corner(axis)) && fits_a_byte(upper_corner(axis)) && axis.stride <= 8 && axis.reach() <= 256;
}

i64 loaded_rows(const Tile& tile) { return tile.block_pixels() / (tile.multicast == Multicast::pixels ? 2 : 1); }

// A pointwise layer's input is its im2col matrix, which an ordinary box can load.
bool input_is_matrix(const Tile& tile, const Problem& problem) {
  const auto is_pointwise = [](const Axis& axis) { return axis.filter == 1 && axis.stride == 1; };
  return std::all_of(problem.axes.begin(), problem.axes.end(), is_pointwise) && !is_padded(problem) &&
         loaded_rows(tile) <= 256;
}

TensorMap input_map(const Tile& tile, const Problem& problem) {
  if (input_is_matrix(tile, problem)) {
    return hopper::dense_map(Buffer::a, {problem.channels, problem.image_pixels()},
                             {tile.stage_channels, loaded_rows(tile)});
  }
  const Axis& y = problem.height();
  const Axis& x = problem.width();
  TensorMap map = hopper::dense_map(Buffer::a, {problem.channels, x.size, y.size, 1}, {tile.stage_channels});
  map.box.clear();
  map.element_strides = {1, x.stride, y.stride, 1};
  // Width comes first, whatever cuda.h says.
  map.im2col = {
      {lower_corner(x), lower_corner(y)}, {upper_corner(x), upper_corner(y)}, tile.stage_channels, loaded_rows(tile)};
  return map;
}

PixelSource pixel_source(const Tile& tile, const Problem& problem) {
  const i64 bytes = tile.block_pixels() * tile.row_bytes();
  const i64 rows_per_thread =
      ceil_div(tile.block_pixels() * vector_width(tile.stage_channels / vector_width(problem.group_channels())), 128);
  return {.tiles = {.per_batch = problem.image_pixels(), .divisor = tile.block_pixels()},
          .load_bytes = bytes,
          .stage_bytes = bytes,
          .copy_registers = rows_per_thread * (is_padded(problem) ? 2 : 1)};
}

// Implicit GEMM that loads one tap of a run of output pixels at a time.
class WgmmaFamily final : public hopper::WarpSpecialisedFamily {
 public:
  std::string_view name() const override { return "wgmma"; }

  Assessment assess(const Problem& problem, const Device& device, const Config& config) const override {
    const Tile tile(config);
    if (const Reason reason = hopper::tile_refusal(tile, problem); !reason.empty()) return {.refusal = reason};
    if (!tile.copied && !std::all_of(problem.axes.begin(), problem.axes.end(), im2col_can_address)) {
      return {.refusal = "the stride, the padding or the filter is too large for an im2col tensor map"};
    }
    Assessment assessment = assess_plan(tile, pixel_source(tile, problem), problem, device);
    const i64 narrower = tile.block_pixels() - (tile.pixels_on_m ? 64 : 8 * tile.pixel_parts());
    if (narrower > 0 && ceil_div(problem.pixels(), narrower) == ceil_div(problem.pixels(), tile.block_pixels())) {
      assessment.waste = kTileTooLarge;
    }
    return assessment;
  }

  Core build(const Problem& problem, const Device& device, const Config& config) const override {
    const Tile tile(config);
    const PixelSource source = pixel_source(tile, problem);
    const hopper::Plan plan = hopper::make_plan(tile, source, problem, device);
    Kernel kernel = kernel_of(tile, source, plan, problem);
    kernel.add_constants({{"input_is_matrix", input_is_matrix(tile, problem)}});
    if (!tile.copied) kernel.add_argument("input_map", "const TensorMap", input_map(tile, problem));
    if (plan.tma_store) {
      kernel.add_argument("output_map", "const TensorMap",
                          hopper::dense_map(Buffer::out, {problem.filters, problem.image_pixels()},
                                            {plan.panel_filters, tile.consumer_pixels()}));
    }
    return {kernel};
  }
};

}  // namespace

const Family& wgmma_family() {
  static const WgmmaFamily family;
  return family;
}

}  // namespace convtune
