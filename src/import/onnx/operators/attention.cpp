// Attention as two products around a softmax, which is also how older opsets spell it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "import/onnx/operators.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

enum AttentionInput : size_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };

// As [batch][head][position][feature].
ValueId in_heads(OnnxNode& node, size_t index, std::string_view count_attribute) {
  const Shape shape = node.shape(index);
  const i64 heads = node.integer(count_attribute, shape.size() == 4 ? std::optional(shape[1]) : std::nullopt);
  if (shape.size() != node.rank() || heads < 1 || (shape.size() == 4 ? shape[1] != heads : shape[2] % heads != 0)) {
    throw BadInput(fmt::format("the shape {} does not have {} heads", shape, heads));
  }
  if (shape.size() == 4) return node.input(index);
  const ValueId parted = reshape(node.graph(), node.input(index), {shape[0], shape[1], heads, shape[2] / heads});
  return transpose(node.graph(), parted, {0, 2, 1, 3});
}

ValueId after_past(OnnxNode& node, size_t index, size_t past) {
  const ValueId own = in_heads(node, index, "kv_num_heads");
  return node.has_input(past) ? node.graph().add_concat({node.input(past), own}, 2) : own;
}

// Several neighbouring query heads may share one head of keys and values.
ValueId for_each_query_head(Graph& graph, ValueId shared, i64 heads) {
  Shape shape = graph.shape(shared);
  if (heads % shape[1] != 0) throw BadInput(fmt::format("{} query heads cannot share {} heads", heads, shape[1]));
  const i64 group = heads / std::exchange(shape[1], heads);
  return view(graph, shared, shape, [&](const Exprs& i) { return Exprs{i[0], floor_div(i[1], group), i[2], i[3]}; });
}

ValueId masked(OnnxNode& node, ValueId scores) {
  Graph& graph = node.graph();
  const Shape shape = graph.shape(scores);
  const Exprs i = axes_of(shape);
  Expr score = graph.at(scores, i);
  Expr is_seen = 1;
  if (node.flag("is_causal"))
    is_seen = less(i[3], i[2] + 1 + (node.has_input(kPastKey) ? node.shape(kPastKey)[2] : Size(0)));
  if (node.has_input(kMask)) {
    const ValueId given = node.fitted_to_batch({scores, node.input(kMask)})[1];
    // A mask may stop short of the last keys, which are then hidden.
    Shape covered = shape;
    if (node.rank(kMask) > 0 && node.shape(kMask).back().most() > 1)
      covered[3] = min(shape[3], node.shape(kMask).back());
    if (broadcast_shape(covered, graph.shape(given)) != covered) {
      throw BadInput(fmt::format("a mask of shape {} does not fit scores of shape {}", node.shape(kMask), shape));
    }
    const Expr mask = graph.broadcast_at(given, i);
    is_seen = both(is_seen, node.dtype(kMask) == DataType::boolean ? mask : less(i[3], covered[3]));
    if (node.dtype(kMask) != DataType::boolean) score = score + mask;
  }
  if (node.has_input(kKeyCounts)) {
    check_along_axis(graph, node.input(kKeyCounts), shape, 0);
    is_seen = both(is_seen, less(i[3], graph.at(node.input(kKeyCounts), {i[0]})));
  }
  score = select(is_seen, score, -HUGE_VAL);
  return score == graph.at(scores, i) ? scores : graph.add_compute({node.dtype(), shape}, score);
}

Values attention(OnnxNode& node) {
  Graph& graph = node.graph();
  node.require_rank(3, 4);
  node.ignore({"softmax_precision"});  // it is f32
  const DataType dtype = node.common_dtype({node.input(kQuery), node.input(kKey)});
  const ValueId queries = in_heads(node, kQuery, "q_num_heads");
  const ValueId keys = after_past(node, kKey, kPastKey);
  const ValueId values = after_past(node, kValue, kPastValue);
  const Shape shape = graph.shape(queries);
  const double scale = node.real("scale", 1 / std::sqrt(i64{shape[3]}));
  const double cap = node.real("softcap", 0);

  const ValueId product =
      matmul(graph, queries, transpose(graph, for_each_query_head(graph, keys, shape[1]), {0, 1, 3, 2}));
  Values stages = {elementwise(graph, dtype, {product}, [&](const Exprs& x) { return x[0] * scale; })};
  stages.push_back(masked(node, stages[0]));
  // ONNX caps the scores after masking, which lets hidden keys back in. Models that use a cap expect the reverse.
  if (cap > 0 && stages[1] != stages[0]) throw BadInput("softcap together with a mask is not supported");
  const auto capped = [&](const Exprs& x) { return apply(Op::tanh, {x[0] / cap}) * cap; };
  stages.push_back(cap > 0 ? elementwise(graph, dtype, {stages[1]}, capped) : stages[1]);
  stages.push_back(softmax(graph, stages[2], {3}));
  const i64 shown = node.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) throw BadInput(fmt::format("its attribute 'qk_matmul_output_mode' is {}", shown));

  ValueId result = matmul(graph, stages[3], for_each_query_head(graph, values, shape[1]));
  if (node.rank() == 3) {
    const Shape mixed = graph.shape(result);
    result = reshape(graph, transpose(graph, result, {0, 2, 1, 3}), {mixed[0], mixed[2], mixed[1] * mixed[3]});
  }
  return {result, keys, values, stages[shown]};
}

}  // namespace

Operators attention_operators() { return {{"Attention", {7, attention}}}; }

}  // namespace convtune::onnx_import
