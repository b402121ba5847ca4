#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/model_plan.hpp"

namespace convtune {

// As a `Formula` of templates/export/model.cpp.in.
std::string formula_function(const Dim& size, const ModelPlan& plan);

// The values of that template, and of its header, that describe the inputs, the outputs and the ranges.
std::map<std::string, std::string> shape_tables(const ModelPlan& plan);

}  // namespace convtune
