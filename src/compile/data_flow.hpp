#pragma once

#include <vector>

#include "passes/lowered_model.hpp"
#include "plan/model_plan.hpp"

namespace convtune {

// For each step, the earlier steps whose results it reads and the model's outputs that it writes.
std::vector<ModelPlan::Flow> data_flow_of(const LoweredModel& model);

}  // namespace convtune
