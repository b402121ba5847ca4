#pragma once

#include <vector>

#include "problem/problem.hpp"
#include "space/config.hpp"
#include "space/repack.hpp"

namespace convtune {

// A problem as steps: copies into the workspace, the product that a family computes, and copies out.
struct Steps {
  std::vector<Repack> before;
  Product core;
  std::vector<Repack> after;
  Size workspace_bytes = 0;

  // Hands out an aligned piece of the workspace.
  Pointer take_workspace(Size bytes);
  bool has_copies() const { return !before.empty() || !after.empty(); }
  double copying_us(const Device& device) const;
};

// A way to restate a problem so that more families fit it, or fit it better.
struct Lowering {
  // Where the stride equals the filter, a row of a patch is contiguous and can be seen as one pixel's channels.
  bool fold_patches = false;
  // Copies each tensor that the fast families cannot address to a layout that they can. The next two imply it.
  bool repack = false;
  // If not 0, pads each group's channels to this many.
  i64 pad_channels = 0;
  // Makes a transposed convolution a forward one, with a set of filters for each phase of the output.
  bool merge_phases = false;

  static Lowering of(const Config& config);
  void record_in(Config& config) const;
  // Whether it has each of its parameters that `pinned` names at that value.
  bool agrees_with(const Config& pinned) const;

  // With `dynamic_batch`, the steps also serve every smaller batch.
  Steps steps(const Problem& any, bool dynamic_batch = false) const;

  bool operator==(const Lowering&) const = default;
};

// Those that apply to the problem, starting with the one that changes nothing. Only a ProductProblem has others.
std::vector<Lowering> lowerings_of(const Problem& any);

}  // namespace convtune
