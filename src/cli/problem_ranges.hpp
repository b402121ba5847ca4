#pragma once

// --min-shapes and --max-shapes, for a single problem.

#include <optional>

#include "cli/selection.hpp"
#include "export/kernel.hpp"
#include "problem/problem_range.hpp"

namespace convtune {

// Nothing without those flags. Throws BadInput.
std::optional<ProblemRange> stated_range(const Selection& selection);

// From the trials of a search with the same flags. They are checked if this machine has the device.
RangedKernels ranged_kernels_to_export(const ProblemRange& range, const Selection& selection, const Device& device);

}  // namespace convtune
