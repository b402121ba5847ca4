#pragma once

#include <optional>
#include <vector>

#include "passes/calls.hpp"

namespace convtune {

// What the passes that join calls ask of a graph.
class CallSurvey {
 public:
  explicit CallSurvey(const GraphWithCalls& given);

  const Graph& graph() const { return given_.traced.graph; }
  const KernelCall& call(ValueId id) const { return given_.calls.at(graph()[id].as<node::Call>()->index); }
  // The node's place in the imported graph.
  std::optional<ValueId> imported(ValueId id) const;

  // The live calls that are forward convolutions or single GEMMs, with constant weights and biases, in their order.
  const std::vector<ValueId>& products() const { return products_; }
  std::optional<ValueId> operand(ValueId call, Buffer buffer) const;

  // The live nodes that load from it, and Graph::size() for each output that it is.
  const std::vector<ValueId>& users(ValueId id) const { return users_.at(id); }
  // The same, with the users of each view in place of the view.
  std::vector<ValueId> readers(ValueId id) const;
  // The node whose elements these are, if they are all of them, in their order and type. It may be the node itself.
  ValueId whole_source(ValueId id) const;

 private:
  const GraphWithCalls& given_;
  std::vector<std::vector<ValueId>> users_;
  std::vector<ValueId> products_;
};

// The strides that a channels-last tensor of this shape would have if its channels came second.
Strides planar_strides(const Shape& channels_last);

}  // namespace convtune
