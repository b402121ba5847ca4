// Reductions over whole axes, and running sums.
#include <fmt/core.h>

#include <cmath>

#include "import/onnx/operators.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

// Of an element, and the number of elements that are reduced.
using Reduction = std::function<Expr(const Expr&, Size)>;

Expr total_of(const Expr& x) { return apply(Op::sum, {x}); }
Expr largest_of(const Expr& x, Size /*count*/) { return apply(Op::maximum, {x}); }
Expr mean_of(const Expr& x, Size count) {
  return x.is_real() ? total_of(x) * (1 / to_real(count)) : total_of(x) / count;
}

Axes reduced_axes(OnnxNode& node) {
  const Integers given = node.attribute_or_input("axes", 1).value_or(Integers());
  const bool empty_means_none = node.flag("noop_with_empty_axes");
  return given.empty() && !empty_means_none ? axes_between(0, node.rank()) : checked_axes(given, node.rank());
}

ValueId reduce_input(OnnxNode& node, const Axes& axes, bool keeps_axes, const Reduction& reduction) {
  return reduce(node.graph(), node.dtype(), node.shape(), axes, keeps_axes, [&](const Exprs& index) {
    return reduction(node.graph().at(node.input(0), index), elements_along(node.shape(), axes));
  });
}

Operator reducing(const Reduction& reduction) {
  return {2, [=](OnnxNode& node) {
            return reduce_input(node, reduced_axes(node), node.flag("keepdims", true), reduction);
          }};
}

Operator global_pool(const Reduction& reduction) {
  return {1, [=](OnnxNode& node) { return reduce_input(node, axes_between(2, node.rank()), true, reduction); }};
}

// No primitive multiplies along an axis, so the factors are written out. That serves for products of sizes.
ValueId reduce_product(OnnxNode& node) {
  constexpr i64 kMostFactors = 64;
  const Axes axes = reduced_axes(node);
  Shape sizes;
  for (const size_t along : axes) sizes.push_back(node.shape()[along]);
  if (elements_of(sizes) > kMostFactors) {
    throw BadInput(fmt::format("it multiplies {} elements, and the limit is {}", elements_of(sizes), kMostFactors));
  }
  return reduce(node.graph(), node.dtype(), node.shape(), axes, node.flag("keepdims", true), [&](Exprs index) {
    Expr product = 1;
    for (i64 factor = 0; factor < elements_of(sizes); ++factor) {
      const Exprs place = index_at(factor, sizes);
      for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = place[i];
      product = product * node.graph().at(node.input(0), index);
    }
    return product;
  });
}

ValueId log_sum_exp(OnnxNode& node) {
  Graph& graph = node.graph();
  const Axes axes = reduced_axes(node);
  // Subtracting the largest keeps exp finite. An infinite one would give NaN.
  const ValueId shift = statistic(graph, node.input(0), axes, [](const Expr& x) {
    const Expr largest = apply(Op::maximum, {x});
    return select(less(apply(Op::abs, {largest}), HUGE_VAL), largest, 0);
  });
  return reduce(graph, node.dtype(), node.shape(), axes, node.flag("keepdims", true), [&](const Exprs& index) {
    const Expr largest = graph.broadcast_at(shift, index);
    return largest + apply(Op::log, {total_of(apply(Op::exp, {graph.at(node.input(0), index) - largest}))});
  });
}

ValueId position_of_extreme(OnnxNode& node, bool is_largest) {
  const size_t along = node.axis(0);
  const Size last = node.shape()[along] - 1;
  const bool takes_last = node.flag("select_last_index");
  return reduce(node.graph(), DataType::s64, node.shape(), {along}, node.flag("keepdims", true),
                [&](const Exprs& index) {
                  const Expr x = node.graph().at(node.input(0), index);
                  // Negating the lowest integer would overflow.
                  const Expr key = is_largest ? x : x.is_real() ? -x : -1 - x;
                  return takes_last ? last - apply(Op::argmax, {key, last - index[along]})
                                    : apply(Op::argmax, {key, index[along]});
                });
}

// Each round adds up a few sums of the round before, so that the work for an element grows with the logarithm of the
// length. Loads beyond the ends give zero.
ValueId running_sum(OnnxNode& node) {
  constexpr i64 kTerms = 16;
  Graph& graph = node.graph();
  const Shape shape = node.shape();
  const size_t along = checked_axis(node.constant_integer(1), shape.size());
  const i64 direction = node.flag("reverse") ? 1 : -1;
  i64 skipped = node.flag("exclusive") ? 1 : 0;
  ValueId sums = node.input(0);
  for (i64 span = 1;; span *= kTerms, skipped = 0) {
    const i64 terms = std::min(kTerms, ceil_div(shape[along].most(), span));
    const bool is_last = span * kTerms >= shape[along].most();
    Exprs index = axes_of(shape);
    index[along] = index[along] + direction * (axis(shape.size(), terms) * span + skipped);
    const DataType dtype = is_last || !is_real(node.dtype()) ? node.dtype() : DataType::f32;
    sums = graph.add_compute({dtype, shape}, total_of(graph.at(sums, index)), {terms});
    if (is_last) return sums;
  }
}

}  // namespace

Operators reduction_operators() {
  using X = const Expr&;
  return {
      {"ArgMax", {1, [](OnnxNode& node) { return position_of_extreme(node, true); }}},
      {"ArgMin", {1, [](OnnxNode& node) { return position_of_extreme(node, false); }}},
      {"CumSum", {2, running_sum}},
      {"GlobalAveragePool", global_pool(mean_of)},
      {"GlobalMaxPool", global_pool(largest_of)},
      {"ReduceL1", reducing([](X x, Size) { return total_of(apply(Op::abs, {x})); })},
      {"ReduceL2", reducing([](X x, Size) { return apply(Op::sqrt, {total_of(x * x)}); })},
      {"ReduceLogSum", reducing([](X x, Size) { return apply(Op::log, {total_of(x)}); })},
      {"ReduceLogSumExp", {2, log_sum_exp}},
      {"ReduceMax", reducing(largest_of)},
      {"ReduceMean", reducing(mean_of)},
      {"ReduceMin", reducing([](X x, Size) { return apply(Op::minimum, {x}); })},
      {"ReduceProd", {2, reduce_product}},
      {"ReduceSum", reducing([](X x, Size) { return total_of(x); })},
      {"ReduceSumSquare", reducing([](X x, Size) { return total_of(x * x); })},
  };
}

}  // namespace convtune::onnx_import
