// Resize and Upsample. Nearest neighbours are one view, and interpolation is one Compute for each axis.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "import/onnx/operators.hpp"
#include "import/onnx/resampling.hpp"
#include "ir/values.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

struct ResizedAxis {
  i64 input = 1;
  i64 output = 1;
  double length = 1;  // the input times the scale, which need not be whole
  double crop_start = 0;
  double crop_end = 1;
  std::optional<VaryingAxis> varying{};  // the other fields then say that nothing changes

  double scale() const { return length / static_cast<double>(input); }
  bool is_unchanged() const { return output == input && scale() == 1 && crop_start == 0 && crop_end == 1; }
};

Resampling resampling_of(OnnxNode& node) {
  Resampling how{.mode = node.choice("mode", {"nearest", "linear", "cubic"})};
  if (node.opset() < 11) return how;
  how.coordinates = node.choice("coordinate_transformation_mode",
                                {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                 "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  how.rounding = node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  how.cubic_coefficient = node.real("cubic_coeff_a", -0.75);
  how.outside_value = node.real("extrapolation_value", 0);
  how.excludes_outside = node.flag("exclude_outside");
  how.antialiases = node.flag("antialias");
  how.aligns_to_output = node.is_from_pytorch();
  return how;
}

// Where an output sample lies on the input's axis.
double source_coordinate(const Resampling& how, const ResizedAxis& along, i64 sample) {
  const auto i = static_cast<double>(sample);
  const auto input = static_cast<double>(along.input);
  const auto output = static_cast<double>(along.output);
  if (how.coordinates == "asymmetric") return i * input / along.length;
  if (how.coordinates == "align_corners" || how.crops()) {
    const double steps = (how.aligns_to_output ? output : along.length) - 1;
    const double span = (along.crop_end - along.crop_start) * (input - 1);
    return along.crop_start * (input - 1) + (along.output > 1 ? i * span / steps : how.crops() ? span / 2 : 0);
  }
  const double centre = (i + 0.5) * input / along.length;
  if (how.coordinates == "tf_half_pixel_for_nn") return centre;
  if (how.coordinates == "pytorch_half_pixel" && along.output == 1) return 0;
  return centre - 0.5 + (how.coordinates == "half_pixel_symmetric" ? input / 2 * (1 - output / along.length) : 0);
}

// It may be out of range.
i64 nearest_sample(const Resampling& how, const ResizedAxis& along, i64 sample) {
  double x = source_coordinate(how, along, sample);
  // A scale such as 1.2 is stored inexactly, which must not move a sample that lies on a border across it.
  if (const double border = std::round(2 * x) / 2;
      along.length != std::floor(along.length) && static_cast<float>(x) == border)
    x = border;
  if (how.rounding == "round_prefer_floor") return truncate_to_integer(std::ceil(x - 0.5));
  if (how.rounding == "round_prefer_ceil") return truncate_to_integer(std::floor(x + 0.5));
  const bool rounds_up = how.rounding.empty() ? along.scale() < 1 : how.rounding == "ceil";
  return truncate_to_integer(rounds_up ? std::ceil(x) : std::floor(x));
}

Expr nearest_index(Graph& graph, const Resampling& how, const ResizedAxis& along, const Expr& i) {
  if (along.output % along.input == 0) {
    // Coordinates are linear, so if the first and last input samples are each repeated in place, all are.
    const i64 factor = along.output / along.input;
    const auto is_repeat = [&](i64 sample) { return nearest_sample(how, along, sample) == sample / factor; };
    if (std::ranges::all_of(Integers{0, factor - 1, along.output - factor, along.output - 1}, is_repeat)) {
      return floor_div(i, factor);
    }
  }
  check_table_size(along.output);
  Integers table(along.output);
  for (i64 sample = 0; sample < along.output; ++sample) {
    table[sample] = std::clamp<i64>(nearest_sample(how, along, sample), 0, along.input - 1);
  }
  if (const std::optional<Progression> steps = as_progression(table, {along.output})) return steps->at({i});
  return graph.at(graph.add_constant(integer_tensor({along.output}, DataType::s32, table)), {i});
}

double filter_weight(const Resampling& how, double distance) {
  if (how.mode == "linear") return std::max(1 - distance, 0.0);
  const double a = how.cubic_coefficient;  // of Keys' cubic convolution
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

ValueId interpolate_axis(Graph& graph, ValueId x, const Resampling& how, const ResizedAxis& along, size_t which) {
  constexpr i64 kMostUnrolledTaps = 4;
  const double stretch = how.antialiases ? std::max(1 / along.scale(), 1.0) : 1;
  const i64 reach = truncate_to_integer(std::ceil((how.mode == "linear" ? 1 : 2) * stretch));
  const i64 taps = size_product(reach, 2);
  check_table_size(size_product(along.output, taps));
  Integers sources;
  std::vector<double> weights;
  for (i64 sample = 0; sample < along.output; ++sample) {
    const double centre = source_coordinate(how, along, sample);
    double total = 0;
    for (i64 tap = 0; tap < taps; ++tap) {
      const double place = std::floor(centre) + static_cast<double>(tap + 1 - reach);
      const i64 source = truncate_to_integer(place);
      sources.push_back(std::clamp<i64>(source, 0, along.input - 1));
      const bool counts = source == sources.back() || !how.excludes_outside;
      total += weights.emplace_back(counts ? filter_weight(how, std::abs(place - centre) / stretch) : 0);
    }
    for (i64 tap = 0; tap < taps && total != 0; ++tap) weights[sample * taps + tap] /= total;
  }
  const ValueId source_table = graph.add_constant(integer_tensor({along.output, taps}, DataType::s32, sources));
  const ValueId weight_table = graph.add_constant(real_tensor({along.output, taps}, DataType::f32, weights));

  TensorType type = graph[x].type;
  type.shape[which] = along.output;
  const auto term = [&](const Expr& tap) {
    Exprs index = axes_of(type.shape);
    const Exprs entry = {index[which], tap};
    index[which] = graph.at(source_table, entry);
    return graph.at(x, index) * graph.at(weight_table, entry);
  };
  if (taps > kMostUnrolledTaps) return graph.add_compute(type, apply(Op::sum, {term(axis(type.rank(), taps))}), {taps});
  Expr total = 0;
  for (i64 tap = 0; tap < taps; ++tap) total = total + term(tap);
  return graph.add_compute(type, total);
}

// A crop may reach past the input, and samples there have a fixed value.
ValueId fill_outside(Graph& graph, ValueId x, const Resampling& how, const std::vector<ResizedAxis>& axes) {
  const Exprs index = axes_of(graph.shape(x));
  Expr is_inside = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].is_unchanged()) continue;
    check_table_size(axes[i].output);
    Integers table;
    for (i64 sample = 0; sample < axes[i].output; ++sample) {
      const double place = source_coordinate(how, axes[i], sample);
      table.push_back(place >= 0 && place <= static_cast<double>(axes[i].input - 1) ? 1 : 0);
    }
    const ValueId flags = graph.add_constant(integer_tensor({axes[i].output}, DataType::boolean, table));
    is_inside = both(is_inside, graph.at(flags, {index[i]}));
  }
  return graph.add_compute(graph[x].type, select(is_inside, graph.at(x, index), how.outside_value));
}

// Exporters pass an empty tensor for an input that they leave out.
bool has_list(const OnnxNode& node, size_t index, size_t count) {
  if (!node.has_input(index) || elements_of(node.shape(index)) == 0) return false;
  if (elements_of(node.shape(index)) == static_cast<i64>(count)) return true;
  throw BadInput(fmt::format("its input {} has the shape {}, and needs {} values", index, node.shape(index), count));
}

void take_sizes(OnnxNode& node, const Axes& listed, std::string_view policy, std::vector<ResizedAxis>& axes) {
  const Shape given = node.size_list(3);
  Shape sizes = node.shape();
  for (size_t i = 0; i < listed.size(); ++i) sizes[listed[i]] = given[i];
  sizes = node.sizes_for_batch(sizes);
  std::vector<double> scales;
  for (const size_t i : listed) {
    if (sizes[i].varies() || axes[i].varying) {
      if (policy != "stretch") throw BadInput("keeping the aspect ratio needs fixed sizes");
      axes[i] = {.varying = VaryingAxis::sized(i, node.shape()[i], sizes[i])};
      continue;
    }
    axes[i].output = sizes[i];
    axes[i].length = static_cast<double>(sizes[i]);
    scales.push_back(axes[i].scale());
  }
  if (policy == "stretch") return;
  const double scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
  for (const size_t i : listed) {
    axes[i].length = scale * static_cast<double>(axes[i].input);
    axes[i].output = truncate_to_integer(axes[i].length + 0.5);
  }
}

void take_scales(const std::vector<double>& scales, const Axes& listed, std::vector<ResizedAxis>& axes) {
  if (scales.size() != listed.size()) throw BadInput("it needs either a scale or a size for each axis");
  for (size_t i = 0; i < listed.size(); ++i) {
    if (!(scales[i] > 0)) throw BadInput(fmt::format("its scales {} must be positive", scales));
    ResizedAxis& along = axes[listed[i]];
    if (along.varying) {
      along.varying = VaryingAxis::scaled(listed[i], along.varying->input, scales[i]);
      continue;
    }
    along.length = scales[i] * static_cast<double>(along.input);
    // In f32, as the scale is, 0.7 of 10 is 7 and not 6.
    const double rounded = static_cast<float>(along.length);
    along.output = truncate_to_integer(along.length == std::floor(along.length) ? along.length : rounded);
  }
}

std::vector<ResizedAxis> resized_axes(OnnxNode& node, const Resampling& how) {
  if (elements_of(node.shape()) == 0) throw BadInput("an empty tensor cannot be resized");
  std::vector<ResizedAxis> axes;
  for (const Size size : node.shape()) {
    axes.push_back(size.varies() ? ResizedAxis{.varying = VaryingAxis{axes.size(), size, size}}
                                 : ResizedAxis{size, size, real(size)});
  }
  const Axes listed =
      node.has("axes") ? checked_axes(node.integers("axes"), axes.size()) : axes_between(0, axes.size());
  const std::string_view policy = node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const size_t scales = node.opset() < 11 ? 1 : 2;
  if (has_list(node, scales, listed.size())) {
    if (has_list(node, 3, listed.size())) throw BadInput("it has both scales and sizes");
    take_scales(node.constant_reals(scales), listed, axes);
  } else if (has_list(node, 3, listed.size())) {
    take_sizes(node, listed, policy, axes);
  } else {
    take_scales(node.has("scales") ? node.reals("scales") : std::vector<double>(), listed, axes);
  }
  if (how.crops() && has_list(node, 1, 2 * listed.size())) {
    const std::vector<double> region = node.constant_reals(1);
    for (size_t i = 0; i < listed.size(); ++i) {
      axes[listed[i]].crop_start = region[i];
      axes[listed[i]].crop_end = region[listed.size() + i];
    }
  }
  return axes;
}

ValueId resize(OnnxNode& node) {
  Graph& graph = node.graph();
  const Resampling how = resampling_of(node);
  const std::vector<ResizedAxis> axes = resized_axes(node, how);
  Shape shape;
  for (const ResizedAxis& along : axes) {
    // Tables hold 32-bit indices.
    if (along.input > range_of(DataType::s32).most)
      throw BadInput(fmt::format("an axis of {} is too long", along.input));
    shape.push_back(along.varying ? along.varying->input : Size(along.output));
  }
  check_shape(shape);
  if (elements_of(shape) == 0) return graph.add_compute({node.dtype(), shape}, 0);

  if (how.mode != "nearest" && !is_real(node.dtype()))
    throw BadInput("integers can be resized only in the nearest mode");
  ValueId result = node.input(0);
  if (how.mode == "nearest") {
    Exprs index = axes_of(shape);
    for (size_t i = 0; i < axes.size(); ++i) {
      if (!axes[i].is_unchanged()) index[i] = nearest_index(graph, how, axes[i], index[i]);
    }
    result = view(graph, result, shape, [&](const Exprs&) { return index; });
  } else {
    for (size_t i = 0; i < axes.size(); ++i) {
      if (!axes[i].is_unchanged()) result = interpolate_axis(graph, result, how, axes[i], i);
    }
  }
  for (const ResizedAxis& along : axes) {
    if (along.varying) result = resample_varying_axis(graph, result, how, *along.varying);
  }
  return how.crops() ? fill_outside(graph, result, how, axes) : result;
}

}  // namespace

Operators resize_operators() { return {{"Resize", {4, resize}}, {"Upsample", {2, resize}}}; }

}  // namespace convtune::onnx_import
