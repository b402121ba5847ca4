#include "passes/attention.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/values.hpp"
#include "ir/walk.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

constexpr size_t kMostNodesBetween = 24;  // the two products

bool is_valid(const AttentionProblem& problem) {
  try {
    check(problem);
    return true;
  } catch (const BadInput&) {
    return false;
  }
}

// Takes constant factors off the outside of a value, and multiplies `factor` by them.
Expr without_factors(Expr value, double& factor) {
  while ((value.op() == Op::mul || value.op() == Op::div) && value.arg(1).as_real()) {
    factor = compute_real(value.op(), factor, *value.arg(1).as_real());
    value = Expr(value.arg(0));
  }
  return value;
}

// Matches the nodes in front of a MatMul that may be the one by V. Expressions are by the axes of its first operand:
// the stack, the query and the key.
class AttentionMatch {
 public:
  AttentionMatch(const Graph& graph, const std::vector<std::vector<ValueId>>& users, ValueId second)
      : graph_(graph), users_(users), second_(second) {}

  bool matches() {
    if (!find_nodes_between()) return false;
    const Expr weights = expanded(graph_.at(graph_[second_].inputs[0], axes_));
    if (weights.op() != Op::div || weights.arg(0).op() != Op::exp || weights.arg(0).arg(0).op() != Op::sub)
      return false;
    const Expr& power = weights.arg(0);
    const Expr& score = power.arg(0).arg(0);
    return reduces_over_keys(weights.arg(1), Op::sum, power) &&
           reduces_over_keys(power.arg(0).arg(1), Op::maximum, score) && read_score(score) && describe();
  }

  // Returns the view that stands for the MatMul.
  ValueId build(Rebuilder& rebuilder, std::vector<KernelCall>& calls) const {
    const AttentionProblem& p = problem_;
    std::vector<ValueId> operands;
    const auto add_operand = [&](const Expr& element, Size rows, Size columns, bool transposed) {
      const Shape shape = {p.batch, rows, p.heads, columns};
      const Exprs at = axes_of(shape);
      const Expr value = substitute(element, {at[0] * p.heads + at[2], at[transposed ? 3 : 1], at[transposed ? 1 : 3]});
      operands.push_back(rebuilder.compute({p.dtype, shape}, rebuilder.translate(value)));
    };
    add_operand(query_, p.queries, p.head_size, false);
    add_operand(key_, p.keys, p.head_size, true);
    add_operand(value_, p.keys, p.value_size, false);
    if (mask_) operands.push_back(mask_operand(rebuilder));

    KernelCall call{problem_, {}, {tensor_buffer(operands.size())}};
    for (size_t i = 0; i < operands.size(); ++i) call.inputs.push_back(tensor_buffer(i));
    const Shape shape = {p.batch, p.queries, p.heads, p.value_size};
    const ValueId id = rebuilder.graph().add_call({p.dtype, shape}, operands, calls.size());
    calls.push_back(std::move(call));
    const Exprs own = axes_of(shape);
    rebuilder.traced(id, second_, {own[0] * p.heads + own[2], own[1], own[3]});
    const Exprs at = axes_of(graph_.shape(second_));
    return rebuilder.compute(graph_[second_].type, rebuilder.graph().at(id, {floor_div(at[0], p.heads), at[1],
                                                                             modulo(at[0], p.heads), at[2]}));
  }

 private:
  // The Computes through which an earlier MatMul of the scores' shape reaches this one. Nothing else may use them.
  bool find_nodes_between() {
    std::set<ValueId> pending = {graph_[second_].inputs[0]};
    std::set<ValueId> ancestors;
    for (; !pending.empty() && ancestors.size() < kMostNodesBetween; pending.erase(first_)) {
      first_ = *pending.rbegin();
      const Node& node = graph_[first_];
      if (node.as<node::MatMul>() != nullptr && node.type.shape == scores_ && !node.is_constant) break;
      if (node.as<node::Compute>() == nullptr || node.is_constant) continue;
      ancestors.insert(first_);
      pending.insert(node.inputs.begin(), node.inputs.end());
    }
    if (graph_[first_].as<node::MatMul>() == nullptr || graph_.shape(first_) != scores_) return false;
    between_ = {first_};
    const auto is_between = [&](ValueId id) { return between_.contains(id); };
    for (const ValueId id : ancestors) {
      if (std::ranges::any_of(graph_[id].inputs, is_between)) between_.insert(id);
    }
    return !is_between(graph_[second_].inputs[1]) && std::ranges::all_of(between_, [&](ValueId id) {
      return std::ranges::all_of(users_[id], [&](ValueId user) { return user == second_ || is_between(user); });
    });
  }

  // With every elementwise node between the products written out.
  Expr expanded(const Expr& value) const {
    return rewrite(value, [&](const Expr& load) -> std::optional<Expr> {
      if (load.op() != Op::load || !between_.contains(load.number())) return std::nullopt;
      const auto* compute = graph_[load.number()].as<node::Compute>();
      if (compute == nullptr || !compute->reduced.empty()) return std::nullopt;
      return select(in_range(load.args(), graph_.shape(load.number())),
                    expanded(substitute(compute->value, load.args())), 0);
    });
  }

  bool reduces_over_keys(const Expr& load, Op reduction, const Expr& operand) const {
    const auto* compute = load.op() == Op::load ? graph_[load.number()].as<node::Compute>() : nullptr;
    if (compute == nullptr || compute->value.op() != reduction || elements_of(compute->reduced) != scores_[2] ||
        (load.axes() & axes_[2].axes()) != 0) {
      return false;
    }
    Exprs index = load.args();
    for (const Expr& along : index_at(axes_[2], compute->reduced)) index.push_back(along);
    return expanded(substitute(compute->value.arg(0), index)) == operand;
  }

  bool is_mask(const Expr& value) const {
    return std::ranges::none_of(nodes_of({value}, Op::load),
                                [&](const Expr& load) { return between_.contains(load.number()); });
  }

  // score = scale * product + mask, where a choice of minus infinity counts as a mask.
  bool read_score(const Expr& score) {
    const Expr inner = without_factors(score, scale_);
    const auto add_mask = [&](const Expr& mask) { mask_ = mask_.value_or(0.0) + mask; };
    for (size_t side = 0; side < 2; ++side) {
      if (inner.op() == Op::add && is_mask(inner.arg(side))) {
        add_mask(inner.arg(side) * scale_);
        return read_score(inner.arg(1 - side));
      }
      if (inner.op() == Op::select && is_mask(inner.arg(0)) && inner.arg(1 + side).as_real() == -HUGE_VAL &&
          scale_ > 0) {
        add_mask(select(inner.arg(0), side == 0 ? -HUGE_VAL : 0.0, side == 0 ? 0.0 : -HUGE_VAL));
        return read_score(inner.arg(2 - side));
      }
    }
    return inner == graph_.at(first_, axes_);
  }

  // An operand's element by its own axes. Exporters often scale Q and K rather than their product.
  Expr operand_element(ValueId id, bool unscaled) {
    Expr element = graph_.at(id, axes_of(graph_.shape(id)));
    while (element.op() == Op::load && in_range(element.args(), graph_.shape(element.number())).as_integer() == 1) {
      const auto* compute = graph_[element.number()].as<node::Compute>();
      double factor = 1;
      if (compute == nullptr || without_factors(compute->value, factor).op() != Op::load || (factor != 1 && !unscaled))
        break;
      element = without_factors(substitute(compute->value, element.args()), scale_);
    }
    return element;
  }

  bool describe() {
    query_ = operand_element(graph_[first_].inputs[0], true);
    key_ = operand_element(graph_[first_].inputs[1], true);
    value_ = operand_element(graph_[second_].inputs[1], false);
    // The stack is the batch and the heads, and the views that made it show where to cut it.
    Size heads = scores_[0];
    for (const Expr& node : nodes_of({query_, key_, value_, mask_.value_or(0)}, Op::floor_div)) {
      if (node.arg(0) == axes_[0] && exact_quotient(scores_[0], node.size()) && heads == scores_[0])
        heads = node.size();
    }
    const DataType dtype = graph_.dtype(graph_[first_].inputs[0]);
    if (graph_.shape(graph_[first_].inputs[0])[2].varies() || graph_.shape(second_)[2].varies()) return false;
    problem_ = {.dtype = dtype,
                .batch = scores_[0] / heads,
                .heads = heads,
                .queries = scores_[1],
                .keys = scores_[2],
                .head_size = graph_.shape(graph_[first_].inputs[0])[2],
                .value_size = graph_.shape(second_)[2],
                .scale = static_cast<float>(std::clamp(scale_, 0.0, 1e30)),
                .mask = mask_ ? AttentionMask::additive : AttentionMask::none};
    if (graph_.dtype(graph_[second_].inputs[1]) != dtype || graph_.dtype(second_) != dtype) return false;
    try {
      problem_ = with_dense_strides(problem_);
    } catch (const BadInput&) {
      return false;
    }
    return is_valid(problem_);
  }

  // It has one element along each axis on which it does not depend.
  ValueId mask_operand(Rebuilder& rebuilder) const {
    Shape shape = {problem_.batch, problem_.heads, problem_.queries, problem_.keys};
    const Exprs at = axes_of(shape);
    Expr mask = rebuilder.translate(substitute(*mask_, {at[0] * problem_.heads + at[1], at[2], at[3]}));
    for (size_t i = 0; i < 3; ++i) shape[i] = (mask.axes() >> i & 1) != 0 ? shape[i] : Size(1);
    // A finite value must stay finite, or a row with every key masked would become NaN.
    if (mask.op() != Op::load || mask.fields().dtype != problem_.dtype) {
      mask = select(equal(mask, -HUGE_VAL), mask, max(mask, -largest_value(problem_.dtype)));
    }
    return rebuilder.compute({problem_.dtype, shape}, mask);
  }

  const Graph& graph_;
  const std::vector<std::vector<ValueId>>& users_;
  ValueId first_ = 0, second_;
  const Shape& scores_ = graph_.shape(graph_[second_].inputs[0]);
  const Exprs axes_ = axes_of(scores_);
  std::set<ValueId> between_;
  Expr query_, key_, value_;
  std::optional<Expr> mask_;
  double scale_ = 1;
  AttentionProblem problem_;
};

}  // namespace

GraphWithCalls with_attention(const TracedGraph& old) {
  const std::vector<std::vector<ValueId>> users = users_of(old.graph);
  std::vector<KernelCall> calls;
  Rebuilder rebuilder(old);
  rebuilder.for_each_node([&](ValueId id) {
    if (old.graph[id].as<node::MatMul>() == nullptr || old.graph[id].is_constant) return rebuilder.copy(id);
    AttentionMatch match(old.graph, users, id);
    return match.matches() ? match.build(rebuilder, calls) : rebuilder.copy(id);
  });
  return {rebuilder.finish(), std::move(calls)};
}

std::optional<Problem> attention_with_strides(AttentionProblem problem, Buffer buffer, const Shape& shape,
                                              Strides strides) {
  if (shape[3] != 1 && strides[3] != 1) return std::nullopt;
  for (size_t i = 0; i < shape.size(); ++i) strides[i] = shape[i] == 1 ? Size(0) : strides[i];
  const RowStrides by_rows{.batch = strides[0], .head = strides[2], .row = strides[1]};
  if (buffer == tensor_buffer(0)) {
    problem.query_strides = by_rows;
  } else if (buffer == tensor_buffer(1)) {
    problem.key_strides = by_rows;
  } else if (buffer == tensor_buffer(2)) {
    problem.value_strides = by_rows;
  } else if (buffer == tensor_buffer(3) && problem.mask == AttentionMask::additive) {
    problem.mask_strides = {.batch = strides[0], .head = strides[1], .row = strides[2]};
  } else {
    problem.output_strides = by_rows;
  }
  return is_valid(problem) ? std::optional<Problem>(problem) : std::nullopt;
}

}  // namespace convtune
