#pragma once

#include <map>
#include <set>
#include <vector>

#include "ir/linear.hpp"
#include "passes/calls.hpp"
#include "passes/fusion.hpp"
#include "plan/model_plan.hpp"

namespace convtune {

// A piece of memory that holds one or more tensors.
struct Storage {
  Binding::Area area = Binding::Area::workspace;
  size_t index = 0;  // among the graph's inputs or outputs; for a weight, its node
  Size bytes = 0;
};

struct Place {
  size_t storage = 0;
  Strided layout;  // in elements
};

struct Placement {
  std::vector<Storage> storages;
  std::map<ValueId, Place> places;  // of every node that a kernel reads or writes
  std::set<ValueId> free_copies;    // they lie where their source does, so they need no kernel
};

// Gives each stored node its memory and its strides. A map writes in the order in which its reader wants the elements,
// or else in that of its largest input. A copy is dropped if its source can be written straight to its place, as in a
// concatenation, or if its readers can take it where the source lies, as in a split.
Placement place_tensors(const Graph& graph, const std::vector<KernelCall>& calls,
                        const std::map<ValueId, FusedLoops>& kernels);

inline constexpr i64 kTensorAlignment = 16;

}  // namespace convtune
