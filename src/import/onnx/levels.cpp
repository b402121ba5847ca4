#include "import/onnx/levels.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "import/onnx/tensors.hpp"
#include "ir/quantisation.hpp"
#include "ir/values.hpp"
#include "ir/walk.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

Expr parameter_at(OnnxNode& node, size_t input, const ScaleInputs& inputs, const Shape& shape) {
  if (elements_of(node.shape(input)) == 1) return node.scalar(input);
  Graph& graph = node.graph();
  Exprs place = axes_of(shape);
  if (inputs.block == 0 && node.rank(input) > 1 && broadcast_shape(shape, node.shape(input)) == shape)
    return graph.broadcast_at(node.input(input), place);
  const size_t along = checked_axis(static_cast<i64>(inputs.axis), shape.size());
  if (inputs.block == 0) {
    check_along_axis(graph, node.input(input), shape, along);
    return graph.at(node.input(input), {place[along]});
  }
  Shape blocks = shape;
  if (inputs.block > 0) blocks[along] = ceil_div(blocks[along], inputs.block);
  if (inputs.block < 0 || node.shape(input) != blocks)
    throw BadInput(fmt::format("the shape {} does not fit blocks of {} in {}", node.shape(input), inputs.block, shape));
  place[along] = floor_div(place[along], inputs.block);
  return graph.at(node.input(input), place);
}

// Symmetric quantisation writes the same zero point for every channel, and the passes can use it only as a number.
Expr zero_point_at(OnnxNode& node, const ScaleInputs& inputs, const Shape& shape, DataType dtype) {
  const size_t input = inputs.scale + 1;
  if (!node.has_input(input)) return 0;
  if (node.dtype(input) != dtype) {
    throw BadInput(
        fmt::format("its zero point is {}, but its levels are {}", to_string(node.dtype(input)), to_string(dtype)));
  }
  Expr varying = parameter_at(node, input, inputs, shape);
  if (!node.is_constant(input)) return varying;
  const std::vector<double> values = node.constant_reals(input);
  if (values.empty() || std::ranges::count(values, values[0]) != std::ssize(values)) return varying;
  return is_real(dtype) ? Expr(values[0]) : Expr(truncate_to_integer(values[0]));
}

// The quotient is a tensor of its own, since which side of a tie it falls on depends on its rounding to f32.
ValueId divided_by_scale(OnnxNode& node, ValueId value, const ScaleInputs& inputs) {
  check_scales(node, inputs.scale);
  Graph& graph = node.graph();
  const Shape shape = graph.shape(value);
  return graph.add_compute({DataType::f32, shape},
                           to_real(graph.at(value, axes_of(shape))) / scale_at(node, inputs, shape));
}

}  // namespace

Expr scale_at(OnnxNode& node, const ScaleInputs& inputs, const Shape& shape) {
  return parameter_at(node, inputs.scale, inputs, shape);
}

void check_scales(const OnnxNode& node, size_t input, const std::function<bool()>& loses_nothing) {
  if (!node.is_constant(input)) return;
  const std::vector<double> scales = node.constant_reals(input);
  auto bad = std::ranges::find_if(scales, [](double scale) { return !std::isfinite(scale); });
  if (bad == scales.end()) bad = std::ranges::find(scales, 0.0);
  if (bad == scales.end() || (*bad == 0 && loses_nothing && loses_nothing())) return;
  throw BadInput(fmt::format("it has a scale of {}; quantise the model again, on real samples",
                             std::isnan(*bad) ? "NaN" : fmt::format("{}", *bad)));
}

bool vanish_together(OnnxNode& node, const Shape& shape, const Expr& steps, const Expr& scale) {
  Graph& graph = node.graph();
  const Expr is_lost = both(equal(scale, 0), 1 - equal(steps, 0));
  const ValueId any = graph.add_compute({DataType::boolean, {}}, apply(Op::maximum, {is_lost}), shape);
  return graph[any].is_constant && integer_at(*node.folded(any), 0) == 0;
}

ValueId dequantised(OnnxNode& node, ValueId levels, const ScaleInputs& inputs, DataType dtype) {
  Graph& graph = node.graph();
  const TensorType type = graph[levels].type;
  if (!is_real(dtype) || is_float8(dtype) || (is_real(type.dtype) && !is_float8(type.dtype)))
    throw BadInput(fmt::format("{} cannot be dequantised to {}", to_string(type.dtype), to_string(dtype)));
  const auto* compute = graph[levels].as<node::Compute>();
  const Expr level =
      compute != nullptr && is_unsigned_level(compute->value) ? compute->value : graph.at(levels, axes_of(type.shape));
  const Expr zero_point = zero_point_at(node, inputs, type.shape, type.dtype);
  const Expr scale = scale_at(node, inputs, type.shape);
  check_scales(node, inputs.scale,
               [&] { return inputs.block > 0 && vanish_together(node, type.shape, level - zero_point, scale); });
  return graph.add_compute({dtype, type.shape}, dequantise(level, zero_point, scale));
}

ValueId quantised(OnnxNode& node, ValueId value, const ScaleInputs& inputs, DataType dtype) {
  Graph& graph = node.graph();
  const bool is_unsigned = dtype == DataType::u8;
  if (!is_unsigned && !holds_levels(dtype))
    throw BadInput(fmt::format("quantising to {} is not supported", to_string(dtype)));
  const Shape shape = graph.shape(value);
  const Exprs index = axes_of(shape);
  const ValueId steps = divided_by_scale(node, value, inputs);
  const Expr zero_point = zero_point_at(node, inputs, shape, dtype) - (is_unsigned ? kUnsignedOffset : 0);
  const DataType stored = is_unsigned ? DataType::s8 : dtype;
  const ValueId levels = graph.add_compute({stored, shape}, quantise(graph.at(steps, index), zero_point, stored));
  return is_unsigned ? graph.add_compute({dtype, shape}, graph.at(levels, index) + kUnsignedOffset) : levels;
}

ValueId quantised_to_packed(OnnxNode& node, ValueId value, const ScaleInputs& inputs, i64 onnx_type) {
  Graph& graph = node.graph();
  const TensorType type{unpacked_type(onnx_type), graph.shape(value)};
  const Expr steps = graph.at(divided_by_scale(node, value, inputs), axes_of(type.shape));
  const Expr level = quantise(steps, zero_point_at(node, inputs, type.shape, type.dtype), DataType::s8);
  const ValueId levels =
      graph.add_compute(type, clamp(level, packed_range(onnx_type).least, packed_range(onnx_type).most));
  node.packed_types()[levels] = onnx_type;
  return levels;
}

}  // namespace convtune::onnx_import
