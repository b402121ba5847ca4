#pragma once

// An engine's sizes, as the command line takes and shows them.

#include <optional>
#include <string>

#include "ir/input_shapes.hpp"
#include "plan/model_shapes.hpp"

namespace convtune {

// `which` is Range::least, typical or most.
InputShapes input_shapes_at(const ModelPlan& plan, i64 ModelPlan::Range::*which);
// The same as --shapes takes them. Scalars are left out.
std::string shapes_flag(const ModelPlan& plan, i64 ModelPlan::Range::*which);

// The plan at the sizes of --shapes, or all of it without that flag. Throws BadInput if it does not take them.
ModelPlan narrowed_to_shapes(ModelPlan plan, const std::optional<std::string>& shapes);

// Of ModelPlan::steps.
size_t distinct_kernels(const ModelPlan& plan);

}  // namespace convtune
