// Norms and softmax, as nodes for their statistics in f32 and a node that applies them. Fusion joins these again.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "import/onnx/operators.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

Expr averaged(const Expr& x, Size count) { return apply(Op::sum, {x}) * (1 / to_real(count)); }

ValueId mean_over(Graph& graph, ValueId x, const Axes& axes) {
  const Size count = elements_along(graph.shape(x), axes);
  return statistic(graph, x, axes, [&](const Expr& element) { return averaged(element, count); });
}

ValueId variance_over(Graph& graph, ValueId x, const Axes& axes) {
  return statistic(graph, x, axes, [](const Expr& element) { return apply(Op::variance, {element}); });
}

ValueId inverse_deviation(OnnxNode& node, ValueId variance) {
  node.ignore({"stash_type"});  // it asks for statistics in at most f32
  const double epsilon = node.real("epsilon", 1e-5);
  return elementwise(node.graph(), DataType::f32, {variance},
                     [&](const Exprs& x) { return apply(Op::rsqrt, {x[0] + epsilon}); });
}

void check_broadcasts_to(const Graph& graph, ValueId parameter, ValueId x) {
  if (broadcast_shape(graph.shape(x), graph.shape(parameter)) == graph.shape(x)) return;
  throw BadInput(fmt::format("a scale or bias of shape {} does not fit {}", graph.shape(parameter), graph.shape(x)));
}

// Gives the result, the mean and the inverse deviation. `affine` is a scale, and perhaps a bias.
Values standardise(OnnxNode& node, ValueId x, const Axes& axes, const Values& affine) {
  Graph& graph = node.graph();
  for (const ValueId parameter : affine) check_broadcasts_to(graph, parameter, x);
  const ValueId mean = mean_over(graph, x, axes);
  const ValueId inverse = inverse_deviation(node, variance_over(graph, x, axes));
  const ValueId result = elementwise(graph, node.dtype(), joined({x, mean, inverse}, affine), [](const Exprs& v) {
    const Expr scaled = (v[0] - v[1]) * v[2] * v[3];
    return v.size() > 4 ? scaled + v[4] : scaled;
  });
  return {result, mean, inverse};
}

Values layer_norm(OnnxNode& node) {
  Values affine = {node.input(1)};
  if (node.has_input(2)) affine.push_back(node.input(2));
  return standardise(node, node.input(0), axes_between(node.axis(-1), node.rank()), affine);
}

ValueId instance_norm(OnnxNode& node) {
  const Values affine = {along_axis(node.graph(), node.input(1), node.shape(), 1),
                         along_axis(node.graph(), node.input(2), node.shape(), 1)};
  return standardise(node, node.input(0), axes_between(2, node.rank()), affine)[0];
}

ValueId group_norm(OnnxNode& node) {
  Graph& graph = node.graph();
  node.require_rank(2);
  const Shape shape = node.shape();
  const i64 groups = node.integer("num_groups");
  if (groups < 1 || shape[1] % groups != 0)
    throw BadInput(fmt::format("{} channels do not form {} groups", shape[1], groups));
  const ValueId grouped =
      reshape(graph, node.input(0), joined({shape[0], groups, shape[1] / groups}, part_of(shape, 2)));
  Values affine;
  for (const size_t index : {1, 2}) {
    // Opset 18 has one scale and bias for each group, and later ones for each channel.
    const i64 each = node.shape(index) == Shape{groups} ? Size(1) : shape[1] / groups;
    affine.push_back(reshape(graph, node.input(index), joined({groups, each}, Shape(shape.size() - 2, 1))));
  }
  return reshape(graph, standardise(node, grouped, axes_between(2, shape.size() + 1), affine)[0], shape);
}

ValueId rms_norm(OnnxNode& node) {
  Graph& graph = node.graph();
  const Axes axes = axes_between(node.axis(-1), node.rank());
  const Size count = elements_along(node.shape(), axes);
  check_broadcasts_to(graph, node.input(1), node.input(0));
  const ValueId squares = statistic(graph, node.input(0), axes, [&](const Expr& x) { return averaged(x * x, count); });
  return elementwise(graph, node.dtype(1), {node.input(0), inverse_deviation(node, squares), node.input(1)},
                     [](const Exprs& x) { return x[0] * x[1] * x[2]; });
}

// Moments that are inputs take a kernel at each run. As one table, the scales and shifts take no more than one.
ValueId with_given_moments(OnnxNode& node, double epsilon) {
  Graph& graph = node.graph();
  const ValueId table = compute(graph, {DataType::f32, {2, node.shape()[1]}}, [&](const Exprs& i) {
    const auto given = [&](size_t index) { return graph.at(node.input(index), {i[1]}); };
    const Expr scale = given(1) * apply(Op::rsqrt, {given(4) + epsilon});
    return select(less(i[0], 1), scale, given(2) - given(3) * scale);
  });
  return compute(graph, {node.dtype(), node.shape()}, [&](const Exprs& i) {
    return graph.at(node.input(0), i) * graph.at(table, {0, i[1]}) + graph.at(table, {1, i[1]});
  });
}

Values batch_norm(OnnxNode& node) {
  Graph& graph = node.graph();
  node.ignore({"is_test"});
  node.require_rank(2);
  if (!node.flag("spatial", true)) throw BadInput("spatial=0 is not supported");
  const Shape shape = node.shape();
  for (const size_t index : {1, 2, 3, 4}) check_along_axis(graph, node.input(index), shape, 1);
  const double epsilon = node.real("epsilon", 1e-5);
  const double momentum = node.real("momentum", 0.9);
  Values moments = {node.input(3), node.input(4)};
  Values running;
  if (node.flag("training_mode")) {
    const Axes others = joined({0}, axes_between(2, shape.size()));
    const Values own = {mean_over(graph, node.input(0), others), variance_over(graph, node.input(0), others)};
    for (const size_t i : {0, 1}) {
      moments[i] = reshape(graph, own[i], {shape[1]});
      running.push_back(elementwise(graph, node.dtype(3 + i), {node.input(3 + i), moments[i]},
                                    [&](const Exprs& x) { return x[0] * momentum + x[1] * (1 - momentum); }));
    }
  }
  if (running.empty() && !graph[moments[1]].is_constant) return {with_given_moments(node, epsilon)};
  const ValueId scale = elementwise(graph, DataType::f32, {node.input(1), moments[1]},
                                    [&](const Exprs& x) { return x[0] * apply(Op::rsqrt, {x[1] + epsilon}); });
  const ValueId shift = elementwise(graph, DataType::f32, {node.input(2), moments[0], scale},
                                    [](const Exprs& x) { return x[0] - x[1] * x[2]; });
  const ValueId result = compute(graph, {node.dtype(), shape}, [&](const Exprs& i) {
    return graph.at(node.input(0), i) * graph.at(scale, {i[1]}) + graph.at(shift, {i[1]});
  });
  return joined({result}, running);
}

ValueId mean_variance_norm(OnnxNode& node) {
  Graph& graph = node.graph();
  const Axes axes = checked_axes(node.integers("axes", Integers{0, 2, 3}), node.rank());
  const Values operands = {node.input(0), mean_over(graph, node.input(0), axes),
                           variance_over(graph, node.input(0), axes)};
  return elementwise(graph, node.dtype(), operands,
                     [](const Exprs& x) { return (x[0] - x[1]) / (apply(Op::sqrt, {x[2]}) + 1e-9); });
}

ValueId lp_norm(OnnxNode& node) {
  const i64 p = node.integer("p", 2);
  if (p != 1 && p != 2) throw BadInput(fmt::format("its attribute 'p' is {}, not 1 or 2", p));
  const ValueId norm = statistic(node.graph(), node.input(0), {node.axis(-1)}, [&](const Expr& x) {
    return p == 1 ? apply(Op::sum, {apply(Op::abs, {x})}) : apply(Op::sqrt, {apply(Op::sum, {x * x})});
  });
  return elementwise(node.graph(), node.dtype(), {node.input(0), norm},
                     [](const Exprs& x) { return select(equal(x[1], 0), 0, x[0] / x[1]); });
}

ValueId local_response_norm(OnnxNode& node) {
  Graph& graph = node.graph();
  node.require_rank(2);
  const i64 size = node.integer("size");
  if (size < 1) throw BadInput(fmt::format("its attribute 'size' is {}", size));
  Exprs index = axes_of(node.shape());
  index[1] = index[1] + axis(node.rank(), size) - (size - 1) / 2;
  const Expr neighbour = graph.at(node.input(0), index);
  const ValueId squares =
      graph.add_compute({DataType::f32, node.shape()}, averaged(neighbour * neighbour, size), {size});
  const double alpha = node.real("alpha", 1e-4);
  const double beta = node.real("beta", 0.75);
  const double bias = node.real("bias", 1);
  return elementwise(graph, node.dtype(), {node.input(0), squares}, [&](const Exprs& x) {
    return x[0] * apply(Op::pow, {x[1] * alpha + bias, -beta});
  });
}

// Before opset 13, all axes from the given one on are taken together.
Axes softmax_axes(OnnxNode& node) {
  return node.opset() < 13 ? axes_between(node.axis(1), node.rank()) : Axes{node.axis(-1)};
}

ValueId log_softmax(OnnxNode& node) {
  Graph& graph = node.graph();
  const Axes axes = softmax_axes(node);
  const ValueId largest = statistic(graph, node.input(0), axes, [](const Expr& x) { return apply(Op::maximum, {x}); });
  const ValueId shifted =
      elementwise(graph, DataType::f32, {node.input(0), largest}, [](const Exprs& x) { return x[0] - x[1]; });
  const ValueId logarithm = statistic(
      graph, shifted, axes, [](const Expr& x) { return apply(Op::log, {apply(Op::sum, {apply(Op::exp, {x})})}); });
  return elementwise(graph, node.dtype(), {shifted, logarithm}, [](const Exprs& x) { return x[0] - x[1]; });
}

}  // namespace

Operators norm_operators() {
  return {
      {"BatchNormalization", {5, batch_norm}},
      {"GroupNormalization", {3, group_norm}},
      {"InstanceNormalization", {3, instance_norm}},
      {"LRN", {1, local_response_norm}},
      {"LayerNormalization", {3, layer_norm}},
      {"LogSoftmax", {1, log_softmax}},
      {"LpNormalization", {1, lp_norm}},
      {"MeanVarianceNormalization", {1, mean_variance_norm}},
      {"RMSNormalization", {2, rms_norm}},
      {"Softmax", {1, [](OnnxNode& node) { return softmax(node.graph(), node.input(0), softmax_axes(node)); }}},
  };
}

}  // namespace convtune::onnx_import
