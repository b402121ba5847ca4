#include "space/families/hopper_maps.hpp"

#include <algorithm>

namespace convtune::hopper {
namespace {

struct MapAxis {
  Dim size;
  Size stride = 1;  // in elements
  i64 box = 1;
};

// Innermost axis first. A box's rows are swizzled as widely as they are long.
TensorMap map_of(const Tensor& tensor, const std::vector<MapAxis>& axes) {
  TensorMap map{.base = tensor.at, .element_bytes = tensor.element_bytes};
  for (const MapAxis& axis : axes) {
    if (!map.dims.empty()) map.byte_strides.emplace_back(axis.stride * tensor.element_bytes);
    map.dims.push_back(axis.size);
    map.element_strides.push_back(1);
    map.box.push_back(axis.box);
  }
  const i64 row_bytes = axes.front().box * tensor.element_bytes;
  map.swizzle_bytes = row_bytes > 16 ? row_bytes : 0;
  return map;
}

MapAxis whole(const Tensor& tensor, TensorAxis dim, i64 box = 1) {
  return {{tensor.size(dim)}, tensor.stride(dim), box};
}

// A matrix has one tap, but its map has the axis all the same.
TensorMap matrix_map(const Tensor& tensor, const MapAxis& inner, const MapAxis& outer) {
  return map_of(tensor, {inner, outer, {{1}, outer.stride}, whole(tensor, TensorAxis::group)});
}

// dy or a pointwise layer's x, as [all pixels][channels].
TensorMap gradient_map(const Tensor& tensor, i64 panel, i64 pixels) {
  return matrix_map(tensor, whole(tensor, TensorAxis::channel, panel),
                    {{tensor.rows * tensor.cells}, tensor.stride(TensorAxis::cell), pixels});
}

i64 share_of(i64 rows, bool multicast) { return multicast ? rows / 2 : rows; }

i64 box_filters(const Product& product, i64 panel_filters) {
  return std::min(panel_filters, 128 / product.output.element_bytes);
}

// The axes along which windows move, innermost first: the order of im2col's corners too, whatever cuda.h says.
std::vector<Sweep> window_axes(const Product& product) {
  std::vector<Sweep> axes = {product.width(), product.height()};
  if (product.is_volume()) axes.push_back(product.frames());
  return axes;
}

i64 lower_corner(const Sweep& axis) { return -axis.lead(); }
// Where it varies, it does so by less than a step, so the largest gives the same windows.
i64 upper_corner(const Sweep& axis) {
  return ((axis.positions() - 1) * axis.step() + 1 - axis.lead() - axis.size).most();
}

}  // namespace

void add_map(Kernel& kernel, const std::string& name, const TensorMap& map) {
  kernel.add_argument(name, "const TensorMap", map);
}

TensorMap pixel_map(const Tile& tile, const Product& product, i64 box_parts) {
  const Tensor& input = product.input;
  const bool multicast = tile.multicast == Multicast::pixels;
  const i64 depth = share_of(tile.stage_channels, multicast);
  const Dim pixels = product.plans_batch() * product.image_pixels();
  if (product.wgrad) return gradient_map(input, tile.pixel_panel(), depth);
  if (product.input_transposed())
    return matrix_map(input, {pixels, 1, tile.pixel_panel()}, whole(input, TensorAxis::channel, depth));
  return matrix_map(input, whole(input, TensorAxis::channel, tile.stage_channels),
                    {pixels, input.stride(TensorAxis::cell), share_of(tile.block_pixels() / box_parts, multicast)});
}

TensorMap weight_map(const Tile& tile, const Plan& plan, const Product& product) {
  const Tensor& weights = product.weights;
  const bool multicast = tile.multicast == Multicast::weights;
  const i64 depth = share_of(tile.stage_channels, multicast);
  if (product.wgrad) return gradient_map(weights, tile.weight_panel(product), depth);
  if (product.weights_transposed()) {
    return map_of(weights, {whole(weights, TensorAxis::row, tile.weight_panel(product)),
                            whole(weights, TensorAxis::channel, depth), whole(weights, TensorAxis::cell),
                            whole(weights, TensorAxis::group)});
  }
  return map_of(weights, {whole(weights, TensorAxis::channel, tile.stage_channels),
                          whole(weights, TensorAxis::row, share_of(tile.block_filters(), multicast)),
                          whole(weights, TensorAxis::cell, plan.taps_per_step), whole(weights, TensorAxis::group)});
}

bool im2col_can_address(const Product& product) {
  const i64 half_range = product.is_volume() ? 16 : 128;  // corners and offsets have 5 or 8 bits
  const auto fits = [&](i64 corner) { return corner >= -half_range && corner < half_range; };
  return std::all_of(product.axes.begin(), product.axes.end(), [&](const Sweep& axis) {
    return fits(lower_corner(axis)) && fits(upper_corner(axis)) && axis.step() <= 8 && axis.reach() <= 2 * half_range;
  });
}

TensorMap im2col_map(const Product& product, i64 channels, i64 positions) {
  TensorMap map = patch_map(product, channels, 1, 1);
  map.box.clear();
  map.im2col = {{}, {}, channels, positions};
  for (const Sweep& axis : window_axes(product)) {
    map.im2col->lower_corner.push_back(lower_corner(axis));
    map.im2col->upper_corner.push_back(upper_corner(axis));
    map.element_strides[map.im2col->lower_corner.size()] = axis.step();
  }
  return map;
}

TensorMap patch_map(const Product& product, i64 channels, i64 columns, i64 rows) {
  const Tensor& tensor = product.windowed();
  std::vector<MapAxis> axes = {{{tensor.groups * tensor.channels}, 1, channels}};
  Size stride = tensor.stride(TensorAxis::cell);
  for (const Sweep& axis : window_axes(product)) {
    axes.push_back({{axis.size}, stride});
    stride *= axis.size;
  }
  axes[1].box = columns;
  axes[2].box = rows;
  axes.push_back({product.plans_batch() * (tensor.rows / product.batch()), stride});
  return map_of(tensor, axes);
}

TensorMap run_map(const Product& product, i64 panel_filters, i64 pixels) {
  const Tensor& output = product.output;
  return matrix_map(output, {{product.filters_formula()}, 1, box_filters(product, panel_filters)},
                    {product.plans_batch() * product.image_pixels(),
                     output.stride(product.wgrad ? TensorAxis::row : TensorAxis::cell), pixels});
}

TensorMap rectangle_map(const Product& product, i64 panel_filters, i64 columns, i64 rows) {
  const Tensor& output = product.output;
  const i64 pitch = output.stride(TensorAxis::cell);
  const Size width = product.width().outputs;
  const Size height = product.height().outputs;
  return map_of(output, {{{output.groups * output.channels}, 1, box_filters(product, panel_filters)},
                         {{width}, pitch, columns},
                         {{height}, pitch * width, rows},
                         {product.plans_batch() * product.frames().outputs, pitch * width * height}});
}

}  // namespace convtune::hopper
