#pragma once

#include <optional>
#include <vector>

#include "passes/chain_ends.hpp"
#include "passes/fusion_policy.hpp"

namespace convtune {

// Calls that become one ChainProblem, with the nodes around them that it takes on.
struct FoundChain {
  ChainProblem problem;
  std::vector<ValueId> calls{};  // for each layer, the call with its weights and its input
  // With a shortcut: the call with the shortcut's weights, and the one of the two whose result is their sum.
  std::optional<ValueId> shortcut{}, sum{};
  std::optional<ValueId> planar_input{};
  std::optional<FoundPrologue> prologue{};
  std::optional<FoundPool> pool{};
  std::optional<FoundMoments> moments{};

  // The call that gives a layer's output.
  ValueId result(size_t layer) const { return layer == 0 && sum ? *sum : calls.at(layer); }
  ValueId last_result() const { return result(calls.size() - 1); }
};

// Where two chains would share a layer, the one that saves more traffic gets it.
std::vector<FoundChain> find_chains(const CallSurvey& survey, const FusionPolicy& policy,
                                    std::vector<MadeFusion>& made);

}  // namespace convtune
