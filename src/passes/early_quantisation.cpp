#include "passes/early_quantisation.hpp"

#include <cmath>
#include <utility>

#include "ir/quantisation.hpp"
#include "ir/values.hpp"
#include "ir/walk.hpp"

namespace convtune {
namespace {

constexpr int kMostMoves = 16;  // of one quantisation, since each is a recursion

// Builds old nodes' levels for one scale and zero point.
class LevelBuilder {
 public:
  LevelBuilder(const Graph& old, const std::vector<std::vector<ValueId>>& users, Rebuilder& rebuilder, DataType dtype,
               double scale, i64 zero_point)
      : old_(old), users_(users), rebuilder_(rebuilder), dtype_(dtype), scale_(scale), zero_point_(zero_point) {}

  // A load of the level of an old graph's value, if there is a better way than to quantise it where it is.
  std::optional<Expr> early_level(const Expr& value, int moves = 0) {
    if (const std::optional<Dequantisation> found = dequantisation_behind(old_, value)) {
      const bool is_same = found->dtype() == dtype_ && found->zero_point == zero_point_ && found->scale == scale_;
      return is_same ? std::optional(rebuilder_.translate(found->level)) : std::nullopt;
    }
    if (!is_sole_load(value) || moves == kMostMoves) return std::nullopt;
    const Node& source = old_[value.number()];
    std::optional<ValueId> levels;
    if (const auto* concat = source.as<node::Concat>()) {
      std::vector<ValueId> pieces;
      for (const ValueId piece : source.inputs) pieces.push_back(levels_of(piece, moves + 1));
      levels = graph_.add_concat(pieces, concat->axis);
    } else {
      levels = pooled_levels(source, moves + 1);
    }
    if (!levels) return std::nullopt;
    Exprs index;
    for (const Expr& part : value.args()) index.push_back(rebuilder_.translate(part));
    return rebuilder_.at(*levels, index);
  }

 private:
  // Whether it loads a tensor that nothing else needs in floating point.
  bool is_sole_load(const Expr& value) const {
    return value.op() == Op::load && users_[value.number()].size() == 1 && !old_[value.number()].is_constant &&
           old_[value.number()].as<node::Input>() == nullptr &&
           in_range(value.args(), old_.shape(value.number())).as_integer() == 1;
  }

  ValueId levels_of(ValueId id, int moves) {
    const TensorType type{dtype_, old_.shape(id)};
    const Exprs index = axes_of(type.shape);
    const Expr value = old_[id].is_view() ? old_.element(id) : old_.at(id, index);
    if (const std::optional<Expr> level = early_level(value, moves)) return rebuilder_.compute(type, *level);
    const ValueId steps = rebuilder_.compute({DataType::f32, type.shape}, rebuilder_.translate(value) / scale_);
    return rebuilder_.compute(type, quantise(rebuilder_.at(steps, index), zero_point_, dtype_));
  }

  std::optional<ValueId> pooled_levels(const Node& pool, int moves) {
    const auto* compute = pool.as<node::Compute>();
    if (compute == nullptr || compute->value.op() != Op::maximum || pool.inputs.size() != 1) return std::nullopt;
    const Expr& element = compute->value.arg(0);
    const bool is_padded = element.op() == Op::select;
    const Expr& load = is_padded ? element.arg(1) : element;
    const ValueId input = pool.inputs[0];
    if (load.op() != Op::load || !load.is_real()) return std::nullopt;
    const Expr inside = in_range(load.args(), old_.shape(input));
    if (select(inside, load, -HUGE_VAL) != element) return std::nullopt;
    // Quantising more elements pays only if it is free, or lets a layer write fewer bytes.
    const Expr whole = old_.at(input, axes_of(old_.shape(input)));
    if (dequantisation_behind(old_, whole) ? !early_level(whole, moves) : !is_sole_load(whole)) return std::nullopt;
    const Expr level = select(inside, rebuilder_.at(levels_of(input, moves), load.args()), lowest_value(dtype_));
    return rebuilder_.compute({dtype_, pool.type.shape}, apply(Op::maximum, {level}), compute->reduced);
  }

  const Graph& old_;
  const std::vector<std::vector<ValueId>>& users_;
  Rebuilder& rebuilder_;
  Graph& graph_ = rebuilder_.graph();
  DataType dtype_;
  double scale_;
  i64 zero_point_;
};

}  // namespace

TracedGraph with_early_quantisation(const TracedGraph& old) {
  const Graph& graph = old.graph;
  const std::vector<std::vector<ValueId>> users = users_of(graph);
  Rebuilder rebuilder(old);
  rebuilder.for_each_node([&](ValueId id) {
    const std::optional<Quantisation> found = graph[id].is_constant ? std::nullopt : as_quantisation(graph[id]);
    if (!found) return rebuilder.copy(id);
    const auto [value, scale] = value_and_scale(graph, found->steps);
    // A negative scale would turn a maximum into a minimum.
    const std::optional<Expr> level =
        scale > 0 ? LevelBuilder(graph, users, rebuilder, graph.dtype(id), scale, found->zero_point).early_level(value)
                  : std::nullopt;
    return level ? rebuilder.compute(graph[id].type, *level) : rebuilder.copy(id);
  });
  return rebuilder.finish();
}

}  // namespace convtune
