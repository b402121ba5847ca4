#pragma once

#include <string>
#include <vector>

#include "ir/graph.hpp"

namespace convtune {

// An imported graph without its names and without the values of the tensors that it loads from. Two exports of one
// network have equal hashes even if the exporter named their weights differently, or stored equal weights once. A
// constant that became a number in a formula counts as part of the network.
struct Outline {
  explicit Outline(const Graph& graph);

  std::vector<ValueId> nodes;       // that the outputs need, other than constants; each after its inputs
  std::vector<std::string> hashes;  // one for each of those, and then one for the list of outputs
  std::vector<ValueId> uses;        // a constant each time that a node or an output reads one
};

}  // namespace convtune
