#pragma once

#include "ir/graph.hpp"

namespace convtune {

// A constant node's values in its own type, as kernels read them. Throws BadInput, naming a node, if a value is too
// large for that type.
HostTensor packed_value(const Graph& graph, ValueId id);

}  // namespace convtune
