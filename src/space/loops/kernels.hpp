#pragma once

#include "space/loops/schedule.hpp"
#include "space/recipe.hpp"

namespace convtune::loops {

// The kernel that runs the nest by this schedule and, if rows are split, the one that finishes them. The nest's inputs,
// then its outputs, are the buffers tensor_buffer(0), tensor_buffer(1), ...
Recipe build_kernels(const Survey& survey, const Schedule& schedule);

}  // namespace convtune::loops
