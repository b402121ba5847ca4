#pragma once

#include "passes/calls.hpp"
#include "passes/fusion_policy.hpp"

namespace convtune {

// Replaces layers in a row, and the work before and after them, by calls of a ChainProblem.
GraphWithCalls with_chains(GraphWithCalls given, const FusionPolicy& policy, std::vector<MadeFusion>& made);

}  // namespace convtune
