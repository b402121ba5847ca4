#pragma once

#include "ir/graph.hpp"
#include "plan/model_plan.hpp"

namespace convtune {

// Gives the plan the weights of another export of its network, and returns how many of them changed. If any did, the
// plan is no longer verified. Throws BadInput, naming a node or a tensor, if the models differ in more than weights.
size_t refit(ModelPlan& plan, const Graph& imported);

}  // namespace convtune
