#include "passes/early_quantisation.hpp"

#include <map>
#include <utility>

#include "ir/quantisation.hpp"
#include "ir/values.hpp"
#include "ir/walk.hpp"
#include "passes/level_demand.hpp"
#include "passes/views.hpp"

namespace convtune {
namespace {

constexpr int kMostMoves = 16;  // of one quantisation, since each is a recursion

// Builds old nodes' levels for one quantisation.
class LevelBuilder {
 public:
  LevelBuilder(const Graph& old, const LevelDemand& demand, Rebuilder& rebuilder, QuantisationParameters parameters)
      : old_(old), demand_(demand), rebuilder_(rebuilder), parameters_(parameters) {}

  // A load of the level of an old graph's value, if there is a better way than to quantise it where it is. The value
  // is an element of a tensor of this shape.
  std::optional<Expr> early_level(const Expr& value, const Shape& shape, int moves = 0) {
    if (const std::optional<Dequantisation> found = dequantisation_behind(old_, value))
      return is_same(*found) ? std::optional(rebuilder_.translate(found->level)) : std::nullopt;
    if (!is_plain_load(old_, value) || !is_demanded(value.number()) || moves >= kMostMoves) return std::nullopt;
    const ValueId source = value.number();
    // A layer's epilogue can follow a reshape or a transpose by itself.
    if (old_[source].as<node::Concat>() == nullptr && !pools_levels(source) && demand_.readers(source).size() == 1 &&
        inverse_of(value.args(), shape, old_.shape(source)))
      return std::nullopt;
    Exprs index;
    for (const Expr& part : value.args()) index.push_back(rebuilder_.translate(part));
    return rebuilder_.at(levels_of(source, moves + 1), index);
  }

 private:
  bool is_demanded(ValueId id) const { return demand_.of_tensor(id) == parameters_; }

  bool is_same(const Dequantisation& found) const {
    return found.dtype() == parameters_.dtype && found.zero_point == parameters_.zero_point &&
           found.scale == parameters_.scale;
  }

  Expr whole(ValueId id) const { return old_.at(id, axes_of(old_.shape(id))); }

  // Quantising a pool's larger input pays only if it is free, or lets a layer write fewer bytes.
  bool pools_levels(ValueId id) const {
    if (!max_pool_load(old_, old_[id])) return false;
    const std::optional<Dequantisation> found = dequantisation_behind(old_, whole(old_[id].inputs[0]));
    return found ? is_same(*found) : is_demanded(old_[id].inputs[0]);
  }

  ValueId levels_of(ValueId id, int moves) {
    if (const auto found = built_.find(id); found != built_.end()) return found->second;
    const ValueId levels = new_levels_of(id, moves);
    return built_[id] = rebuilder_.traced_as_levels(levels, id);
  }

  ValueId new_levels_of(ValueId id, int moves) {
    const Node& node = old_[id];
    const TensorType type{parameters_.dtype, node.type.shape};
    const bool can_move = is_demanded(id) && moves < kMostMoves;
    if (const auto* concat = node.as<node::Concat>(); concat != nullptr && can_move) {
      std::vector<ValueId> pieces;
      for (const ValueId piece : node.inputs) pieces.push_back(levels_of(piece, moves + 1));
      return rebuilder_.graph().add_concat(pieces, concat->axis);
    }
    if (can_move && pools_levels(id)) {
      const Exprs window = max_pool_load(old_, node)->args();
      const Expr level = select(in_range(window, old_.shape(node.inputs[0])),
                                rebuilder_.at(levels_of(node.inputs[0], moves + 1), window), lowest_value(type.dtype));
      return rebuilder_.compute(type, apply(Op::maximum, {level}), node.as<node::Compute>()->reduced);
    }
    const Expr value = node.is_view() ? old_.element(id) : whole(id);
    if (node.is_view() || dequantisation_behind(old_, value)) {
      if (const std::optional<Expr> level = early_level(value, type.shape, moves))
        return rebuilder_.compute(type, *level);
    }
    const ValueId steps =
        rebuilder_.compute({DataType::f32, type.shape}, rebuilder_.translate(value) / parameters_.scale);
    return rebuilder_.compute(type,
                              quantise(rebuilder_.at(steps, axes_of(type.shape)), parameters_.zero_point, type.dtype));
  }

  const Graph& old_;
  const LevelDemand& demand_;
  Rebuilder& rebuilder_;
  QuantisationParameters parameters_;
  std::map<ValueId, ValueId> built_;  // by old node
};

}  // namespace

TracedGraph with_early_quantisation(const TracedGraph& old) {
  const Graph& graph = old.graph;
  const LevelDemand demand(graph);
  Rebuilder rebuilder(old);
  std::map<QuantisationParameters, LevelBuilder> builders;
  rebuilder.for_each_node([&](ValueId id) {
    const std::optional<Quantisation> found = graph[id].is_constant ? std::nullopt : as_quantisation(graph[id]);
    if (!found) return rebuilder.copy(id);
    const auto [value, scale] = value_and_scale(graph, found->steps);
    if (!(scale > 0)) return rebuilder.copy(id);
    const QuantisationParameters parameters{graph.dtype(id), scale, found->zero_point};
    LevelBuilder& builder = builders.try_emplace(parameters, graph, demand, rebuilder, parameters).first->second;
    const std::optional<Expr> level = builder.early_level(value, graph.shape(id));
    return level ? rebuilder.compute(graph[id].type, *level) : rebuilder.copy(id);
  });
  return rebuilder.finish();
}

}  // namespace convtune
