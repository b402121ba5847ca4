#pragma once

#include <vector>

#include "passes/lowered_model.hpp"

namespace convtune {

// A short kernel leaves most of the GPU idle. This moves short steps that do not depend on each other next to each
// other, and marks them to run at the same time.
void run_branches_side_by_side(std::vector<LoweredModel::Step>& steps);

}  // namespace convtune
