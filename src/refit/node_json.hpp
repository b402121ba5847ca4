#pragma once

#include <vector>

#include "ir/graph.hpp"
#include "support/json.hpp"

namespace convtune {

Json type_json(const TensorType& type);
TensorType type_from_json(const Json& json);

// What a node computes. It names the node's inputs only by their order, so it is the same in any graph.
Json node_json(const Node& node);

// Adds a Compute, a Concat or a product that node_json described. Throws BadInput, or Json's own exceptions.
ValueId add_from_json(Graph& graph, const Json& json, const std::vector<ValueId>& inputs);

}  // namespace convtune
