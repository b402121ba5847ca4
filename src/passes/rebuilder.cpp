#include "passes/rebuilder.hpp"

#include <algorithm>

#include "ir/walk.hpp"

namespace convtune {
namespace {

// Indices that do not simplify grow with each view, so a long chain of those is cut now and then.
constexpr size_t kLargestViewIndex = 100;

}  // namespace

TracedGraph TracedGraph::of(const Graph& imported) {
  TracedGraph traced{imported, {}};
  for (ValueId id = 0; id < imported.size(); ++id) traced.traces.emplace_back(Trace{id, axes_of(imported.shape(id))});
  return traced;
}

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (const ValueId input : graph.inputs()) live[input] = true;
  for (const Graph::Output& output : graph.outputs()) live[output.value] = true;
  for (ValueId id = graph.size(); id-- > 0;) {
    if (!live[id]) continue;
    for (const ValueId input : graph[id].inputs) live[input] = true;
  }
  return live;
}

std::vector<std::vector<ValueId>> users_of(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<std::vector<ValueId>> users(graph.size());
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    for (const ValueId input : graph[id].inputs) users[input].push_back(id);
  }
  for (const Graph::Output& output : graph.outputs()) users[output.value].push_back(graph.size());
  return users;
}

std::vector<ValueId> Rebuilder::live_ids(bool constants_first) const {
  const std::vector<bool> live = live_nodes(old_.graph);
  std::vector<ValueId> ids;
  for (ValueId id = 0; id < live.size(); ++id) {
    if (live[id]) ids.push_back(id);
  }
  if (constants_first) std::ranges::stable_partition(ids, [&](ValueId id) { return old_.graph[id].is_constant; });
  return ids;
}

ValueId Rebuilder::copy(ValueId old_id, DataType dtype) {
  Node node = old_.graph[old_id];
  node.type.dtype = dtype;
  const auto* old = node.as<node::Compute>();
  if (old != nullptr) return compute(node.type, translate(old->value), old->reduced);
  std::vector<ValueId> inputs;
  for (const ValueId input : node.inputs) inputs.push_back(new_ids_.at(input));
  return graph().add_copy(std::move(node), std::move(inputs));
}

Expr Rebuilder::translate(const Expr& old_expr) const {
  return rewrite(old_expr, [&](const Expr& part) {
    return part.op() == Op::load ? std::optional(at(new_ids_.at(part.number()), part.args())) : std::nullopt;
  });
}

Expr Rebuilder::at(ValueId id, const Exprs& index) const {
  const Graph& graph = new_.graph;
  if (!graph[id].is_view() || nodes_of({graph.element(id)}).size() > kLargestViewIndex) return graph.at(id, index);
  const Expr& element = graph.element(id);
  return select(in_range(index, graph.shape(id)), graph.at(element.number(), substitute(element.args(), index)), 0);
}

ValueId Rebuilder::compute(const TensorType& type, const Expr& value, const Shape& reduced) {
  if (value.op() == Op::load && graph()[value.number()].type == type && value.args() == axes_of(type.shape)) {
    return value.number();
  }
  return shared_compute(type, value, reduced);
}

ValueId Rebuilder::shared_compute(const TensorType& type, const Expr& value, const Shape& reduced) {
  for (auto [entry, end] = computes_.equal_range(value); entry != end; ++entry) {
    const Node& node = graph()[entry->second];
    if (node.type == type && node.as<node::Compute>()->reduced == reduced) return entry->second;
  }
  return computes_.emplace(value, graph().add_compute(type, value, reduced))->second;
}

ValueId Rebuilder::fresh_copy(ValueId old_id, DataType dtype) {
  const Shape& shape = old_.graph.shape(old_id);
  const Exprs index = axes_of(shape);
  return traced(graph().add_compute({dtype, shape}, at(new_ids_.at(old_id), index)), old_id, index);
}

ValueId Rebuilder::shared_copy(ValueId old_id, DataType dtype) {
  const Exprs index = axes_of(old_.graph.shape(old_id));
  return traced(shared_compute({dtype, old_.graph.shape(old_id)}, at(new_ids_.at(old_id), index), {}), old_id, index);
}

ValueId Rebuilder::traced(ValueId id, ValueId old_id, const Exprs& index) {
  new_.traces.resize(graph().size());
  const std::optional<Trace>& old = old_.traces.at(old_id);
  std::optional<Trace>& trace = new_.traces[id];
  if (old && (!trace || (trace->is_levels && !old->is_levels)))
    trace = {old->value, substitute(old->index, index), old->is_levels};
  return id;
}

ValueId Rebuilder::traced_as_levels(ValueId id, ValueId old_id) {
  new_.traces.resize(graph().size());
  if (const std::optional<Trace>& old = old_.traces.at(old_id); old && !new_.traces[id])
    new_.traces[id] = {old->value, old->index, true};
  return id;
}

}  // namespace convtune
