#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/graph.hpp"

namespace convtune {

// Where a node's elements are found in the graph as it was imported.
struct Trace {
  ValueId value = 0;
  Exprs index;             // by the node's own axes
  bool is_levels = false;  // it holds those elements' levels, which that graph only makes later
};

// A graph that passes have rewritten.
struct TracedGraph {
  Graph graph;
  std::vector<std::optional<Trace>> traces;  // by node; a node that a pass invented may have none

  static TracedGraph of(const Graph& imported);
};

// Which nodes the outputs need. Inputs always count.
std::vector<bool> live_nodes(const Graph& graph);
// For each node, the live nodes that use it, in order, and then Graph::size() for each output that it is.
std::vector<std::vector<ValueId>> users_of(const Graph& graph);

// Builds the graph that a pass gives, node by node in the old one's order. On the way it drops dead nodes, makes equal
// ones the same, and lets every Compute load from what lies behind a view.
class Rebuilder {
 public:
  explicit Rebuilder(const TracedGraph& old) : old_(old), new_ids_(old.graph.size()) {}

  // Calls `visit(id)` for each live node. It gives the node's replacement, or nothing if no later node will use it.
  template <class Visit>
  void for_each_node(const Visit& visit) {
    visit_in_order(live_ids(false), visit);
  }
  // The same, for a pass whose new nodes need the weights of later ones.
  template <class Visit>
  void for_each_node_constants_first(const Visit& visit) {
    visit_in_order(live_ids(true), visit);
  }

  // Each output becomes `output_of(old id)`.
  template <class Output>
  TracedGraph finish(const Output& output_of) {
    for (const Graph::Output& output : old_.graph.outputs()) graph().add_output(output.name, output_of(output.value));
    new_.traces.resize(graph().size());
    return std::move(new_);
  }
  TracedGraph finish() {
    return finish([&](ValueId id) { return new_ids_[id]; });
  }

  Graph& graph() { return new_.graph; }
  ValueId new_id(ValueId old_id) const { return new_ids_.at(old_id); }

  // The old node as it is, or with another type.
  ValueId copy(ValueId old_id) { return copy(old_id, old_.graph.dtype(old_id)); }
  ValueId copy(ValueId old_id, DataType dtype);
  // An expression that loads from old nodes, for the new graph.
  Expr translate(const Expr& old_expr) const;
  // A load from a new node, or from what lies behind it.
  Expr at(ValueId id, const Exprs& index) const;
  // A new Compute, unless there is an equal one.
  ValueId compute(const TensorType& type, const Expr& value, const Shape& reduced = {});
  // A Compute of its own that holds an old node's elements.
  ValueId fresh_copy(ValueId old_id, DataType dtype);
  // The same, but shared by all who ask for it.
  ValueId shared_copy(ValueId old_id, DataType dtype);
  // Notes that a new node's elements are the old one's at this index.
  ValueId traced(ValueId id, ValueId old_id, const Exprs& index);
  // The same, for a new node that holds an old one's levels.
  ValueId traced_as_levels(ValueId id, ValueId old_id);
  const std::optional<Trace>& old_trace(ValueId old_id) const { return old_.traces.at(old_id); }

 private:
  std::vector<ValueId> live_ids(bool constants_first) const;
  template <class Visit>
  void visit_in_order(const std::vector<ValueId>& ids, const Visit& visit) {
    for (const ValueId id : ids) {
      graph().set_origin(old_.graph[id].origin);
      const std::optional<ValueId> replacement = visit(id);
      if (replacement) new_ids_[id] = traced(*replacement, id, axes_of(old_.graph.shape(id)));
    }
  }
  ValueId shared_compute(const TensorType& type, const Expr& value, const Shape& reduced);

  const TracedGraph& old_;
  TracedGraph new_;
  std::vector<ValueId> new_ids_;
  std::unordered_multimap<Expr, ValueId> computes_;
};

}  // namespace convtune
