#pragma once

#include "plan/model_plan.hpp"

namespace convtune {

// No tensor or workspace is larger, so that sums of sizes cannot overflow.
inline constexpr i64 kMostAreaBytes = i64{1} << 46;

// Throws BadInput if a size is negative or the tensor is too large.
void check_type(const TensorType& type);

// Throws BadInput, naming the place, unless every index, offset and size is in range and every name that becomes part
// of a symbol is an identifier. Code that runs, prints or exports a checked plan needs no checks of its own. Sizes
// that vary are tried at their typical values and at both ends.
void check_model(const ModelPlan& plan);

}  // namespace convtune
