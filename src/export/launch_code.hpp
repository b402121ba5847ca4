#pragma once

#include <string>
#include <vector>

#include "plan/launch_plan.hpp"

namespace convtune {

// A plan as host code for templates/export/launcher.cu.in: `int run_PREFIX(size_t batch, const Call&, void* stream)`,
// and what it calls. The kernels' symbols start with `prefix`.
// A model's plan may also name the sizes in `ranges`, whose values are then in the Call's array `sizes`.
std::string run_function(const LaunchPlan& plan, const std::string& prefix,
                         const std::vector<std::string>& ranges = {});

// As signed C++ that reads those names from an array `sizes`, and calls the functions of templates/export/sizes.h.in.
std::string size_formula(const Dim& size, const std::vector<std::string>& ranges);

// Encoding one takes the driver API.
bool has_tensor_map(const LaunchPlan& plan);

}  // namespace convtune
