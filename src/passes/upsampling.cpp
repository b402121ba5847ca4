#include "passes/upsampling.hpp"

#include <algorithm>

#include "ir/quantisation.hpp"
#include "ir/values.hpp"
#include "ir/walk.hpp"

namespace convtune {
namespace {

constexpr i64 kMostRepeats = 64;  // of one pixel

// A convolution's input that only repeats each pixel of a smaller image.
struct Upsampling {
  Shape factors;  // along each spatial axis
  Shape small_shape;
  Expr small_element;
};

std::optional<Upsampling> upsampling_before(const Graph& graph, const Node& node) {
  const auto* convolution = node.as<node::Convolution>();
  if (convolution == nullptr || convolution->transposed || convolution->groups != 1 || node.is_constant ||
      !graph[node.inputs[1]].is_constant || !graph[node.inputs[0]].is_view() ||
      holds_levels(graph.dtype(node.inputs[1]))) {  // sums of weights would not fit in 8 bits
    return std::nullopt;
  }
  const Shape& large = graph.shape(node.inputs[0]);
  const Expr element = graph.element(node.inputs[0]);
  const Exprs divisions = nodes_of({element}, Op::floor_div);
  Upsampling found{.factors = {}, .small_shape = large, .small_element = element};
  Exprs to_small = axes_of(large);
  Exprs to_large = to_small;
  for (const Axis& window : convolution->axes) {
    const size_t i = 2 + found.factors.size();
    const auto division = std::ranges::find(divisions, to_small[i], [](const Expr& each) { return each.arg(0); });
    const Size factor = found.factors.emplace_back(division != divisions.end() ? division->size() : Size(1));
    if (factor.varies() || large[i] % factor != 0 || window.stride != 1 || window.dilation != 1 ||
        std::max(window.pad_begin, window.pad_end) >= window.filter) {
      return std::nullopt;
    }
    to_small[i] = floor_div(to_small[i], factor);
    to_large[i] = axis(i, found.small_shape[i] /= factor) * factor;
  }
  found.small_element = substitute(element, to_large);
  const i64 repeats = elements_of(found.factors);
  const bool upsamples = repeats > 1 && repeats <= kMostRepeats && substitute(found.small_element, to_small) == element;
  return upsamples ? std::optional(found) : std::nullopt;
}

ValueId fold_upsampling(const Graph& old, const Node& node, const Upsampling& upsampling, Rebuilder& rebuilder) {
  const Shape& factors = upsampling.factors;
  node::Convolution convolution{.axes = node.as<node::Convolution>()->axes, .transposed = true};
  const TensorType& given = old[node.inputs[1]].type;
  Shape shape = {given.shape[1], given.shape[0]};
  for (size_t i = 0; i < factors.size(); ++i) {
    Axis& axis = convolution.axes[i];
    shape.push_back(axis.filter + factors[i] - 1);
    axis = {
        .stride = factors[i], .pad_begin = axis.filter - 1 - axis.pad_begin, .pad_end = axis.filter - 1 - axis.pad_end};
  }
  // Each repeat of a pixel meets another tap. Taps past the filter's ends read as zero.
  Expr sum = 0.0;
  for (i64 repeat = 0; repeat < elements_of(factors); ++repeat) {
    Exprs index = axes_of(shape);
    std::swap(index[0], index[1]);
    const Exprs offsets = index_at(repeat, factors);
    for (size_t i = 0; i < factors.size(); ++i) index[2 + i] = offsets[i] + (given.shape[2 + i] - 1) - index[2 + i];
    sum = sum + rebuilder.at(rebuilder.new_id(node.inputs[1]), index);
  }
  Graph& graph = rebuilder.graph();
  const ValueId input =
      graph.add_compute({given.dtype, upsampling.small_shape}, rebuilder.translate(upsampling.small_element));
  const ValueId weights = rebuilder.compute({given.dtype, shape}, sum);
  // This fills in the sizes. The copy then has the result's own type.
  Node product = graph[graph.add_convolution(input, weights, convolution)];
  product.type.dtype = node.type.dtype;
  return graph.add_copy(product, {input, weights});
}

}  // namespace

TracedGraph with_upsampling_folded(const TracedGraph& old, const FusionPolicy& policy, std::vector<MadeFusion>& made) {
  Rebuilder rebuilder(old);
  rebuilder.for_each_node([&](ValueId id) {
    const std::optional<Upsampling> found = old.traces[id] ? upsampling_before(old.graph, old.graph[id]) : std::nullopt;
    if (!found || !policy.allows({FusionRule::upsampling, old.traces[id]->value})) return rebuilder.copy(id);
    made.push_back({{FusionRule::upsampling, old.traces[id]->value}, {old.traces[id]->value}});
    return fold_upsampling(old.graph, old.graph[id], *found, rebuilder);
  });
  return rebuilder.finish();
}

}  // namespace convtune
