#pragma once

#include <string>
#include <vector>

#include "passes/lowered_model.hpp"

namespace convtune {

// Where two lowerings of a model differ: some fusions, the steps that they give, and the steps that do the same work
// without them. The places in a model at which all those problems are equal make one region.
struct FusedRegion {
  std::string key;  // of the problems
  std::vector<FusionSite> sites{};
  std::vector<size_t> fused_steps{}, unfused_steps{};
};

// `unfused` lacks some of the fusions of `fused`.
std::vector<FusedRegion> differing_regions(const LoweredModel& fused, const LoweredModel& unfused);

}  // namespace convtune
