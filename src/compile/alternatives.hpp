#pragma once

#include <vector>

#include "compile/kernel_supply.hpp"

namespace convtune {

// A kernel that may be faster than one of a profile's own at some of the sizes that the profile serves.
struct Alternative {
  size_t rival = 0;  // among the profile's kernels
  Problem problem;   // with `aim` as its typical sizes
  SizeValues aim;
  Candidate candidate;
};

// Those that the cost models expect to save the most over `sizes`, the first of which are the profile's own. Nothing is
// compiled. `results` may be null.
std::vector<Alternative> promising_alternatives(const LoweredModel& model, const StepKernels& kernels,
                                                const std::vector<SizeValues>& sizes, const Results* results,
                                                const Device& device);

}  // namespace convtune
