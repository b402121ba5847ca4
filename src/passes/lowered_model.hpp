#pragma once

#include <map>
#include <string>
#include <vector>

#include "passes/fusion_policy.hpp"
#include "passes/placement.hpp"
#include "passes/precision.hpp"

namespace convtune {

// A model as a list of problems, and the memory that each reads and writes. No kernel has been chosen yet.
struct LoweredModel {
  struct Pointer {
    size_t storage = 0;
    Size offset = 0;  // bytes
  };

  struct Step {
    Problem problem;
    std::map<Buffer, Pointer> buffers;
    std::vector<ValueId> results;      // the nodes of `traced` that it writes
    std::vector<ValueId> covered{};    // the nodes of the imported graph that it is the first to compute, in order
    std::vector<std::string> nodes{};  // the names of the model's nodes that those come from
    bool beside_previous = false;      // it may run at the same time as the step before it
  };

  TracedGraph traced;  // after all passes
  Placement placement;
  std::vector<Step> steps;
  std::vector<MadeFusion> fusions{};
};

// Runs every pass. It computes no weight, so it is quick. Throws BadInput, naming a node, if some kernel would be past
// a limit.
LoweredModel lower_model(const Graph& imported, const Precision& precision, const FusionPolicy& policy = {});

// With numbers in place of the sizes that vary. Loop nests are in the normal form, and so are those of a model that
// was imported at these sizes wherever the same fusions were made.
Problem fixed_problem(const Problem& problem, const SizeValues& values);
LoweredModel at_sizes(const LoweredModel& model, const SizeValues& values);

// The content of a weight's storage. Throws BadInput, naming a node, if a value is too large for its type.
HostTensor weight_of(const LoweredModel& model, const Storage& storage);

}  // namespace convtune
