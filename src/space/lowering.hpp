#pragma once

#include <vector>

#include "space/family.hpp"
#include "space/space.hpp"

namespace convtune {

// A way to restate a problem so that more families fit it, or fit it better.
struct Lowering {
  // Where the stride equals the filter, a row of a patch is contiguous and can be seen as one pixel's channels.
  bool fold_patches = false;
  // If not 0, a first launch copies input and weights to the workspace, padded to this many channels in each group.
  i64 pad_channels = 0;

  static Lowering of(const Config& config);
  void record_in(Config& config) const;

  // The problem that the family sees.
  Problem core_problem(const Problem& problem) const;
  // The predicted time of the launches that it adds.
  double added_us(const Problem& problem, const Device& device) const;

  bool operator==(const Lowering&) const = default;
};

// Those that apply to the problem, starting with the one that changes nothing.
std::vector<Lowering> lowerings_of(const Problem& problem);

// The kernels of a candidate, in the order in which they run.
struct Recipe {
  std::vector<Kernel> kernels;
  Size workspace_bytes{};
};

// Throws BadInput if the problem or the device cannot take the candidate.
Recipe lower(const Problem& problem, const Device& device, const Candidate& candidate);

}  // namespace convtune
