#pragma once

#include "passes/calls.hpp"
#include "passes/fusion_policy.hpp"

namespace convtune {

// Layers that read one input through the same window, and have the same epilogue, become one layer with all their
// filters. Each result is then a slice of its output. The queries, keys and values of attention are an example.
GraphWithCalls with_siblings_merged(GraphWithCalls given, const FusionPolicy& policy, std::vector<MadeFusion>& made);

}  // namespace convtune
