#pragma once

#include "passes/fusion_policy.hpp"
#include "passes/rebuilder.hpp"

namespace convtune {

// Where an 8-bit layer's output is split along its channels, and each part is quantised with its own scale, each part
// becomes a layer that can write levels. The queries, keys and values of attention are an example.
TracedGraph with_filters_split(const TracedGraph& old, const FusionPolicy& policy, std::vector<MadeFusion>& made);

}  // namespace convtune
