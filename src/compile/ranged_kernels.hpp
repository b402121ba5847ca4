#pragma once

#include <optional>
#include <vector>

#include "compile/results.hpp"
#include "export/kernel.hpp"
#include "gpu/devices.hpp"
#include "problem/problem_range.hpp"

namespace convtune {

// A row whose length may be odd allows only narrow loads. So these ranges have only the sizes that keep every row
// aligned. Nothing, if that changes nothing or leaves no size.
std::optional<std::vector<SizeRange>> aligned_ranges(const ProblemRange& range);

// The problem at the sizes that a search must tune: its own, and both ends.
std::vector<Problem> problems_to_tune(const ProblemRange& range);

// Narrows a search to the kernels that can take the whole range, or its aligned sizes. Throws BadInput if there are
// none.
void narrow_to_range(SpaceOptions& options, const ProblemRange& range, const Device& device);

// Kernels with the parameters of those trials, and with guesses between them. With a GPU, which must be of the
// device's model, each is checked at its own sizes and at irregular ones.
RangedKernels ranged_kernels(const ProblemRange& range, const Results& results, const Device& device,
                             std::optional<int> gpu);

}  // namespace convtune
