#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <utility>
#include <vector>

#include "ir/graph.hpp"
#include "problem/chain.hpp"

namespace convtune {

// The fusions that may make a model slower, and so are measured.
enum class FusionRule : std::uint8_t {
  filter_split,
  upsampling,
  siblings,
  shortcut,
  planar_input,
  planar_output,
  pool,
  moments,
  prologue,
  chain,
};

// A rule, and the value of the imported graph at which it applies. Every lowering of a model has the same ones.
using FusionSite = std::pair<FusionRule, ValueId>;

// One that a lowering made.
struct MadeFusion {
  FusionSite site;
  std::vector<ValueId> values;  // of the imported graph, whose kernels it changes
};

struct FusionPolicy {
  // Whether some kernel can compute the chain. Without this function, no such fusion is made.
  std::function<bool(const ChainProblem&)> can_run{};
  std::set<FusionSite> declined{};
  bool side_by_side = false;  // short kernels that share no tensor may run at the same time

  bool allows(const FusionSite& site) const { return can_run && !declined.contains(site); }
};

}  // namespace convtune
