#pragma once

#include "ir/graph.hpp"

// What the check of a quantised engine needs. The least difference in a value can move it by a whole level, and that
// moves many more in the next layer. Rounding to the engine's types may show none of this, as when all scales are
// powers of two.
namespace convtune {

// Whether it quantises anything but constants.
bool quantises_values(const Graph& graph);

// The same nodes, but each quantisation first moves its value by up to a quarter of a level, in a fixed pattern.
Graph dithered(const Graph& graph);

// How far apart the values of a node that holds levels, or dequantises them, can lie. It is 0 for any other node.
double level_spacing(const Graph& graph, ValueId id);

}  // namespace convtune
