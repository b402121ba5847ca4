#pragma once

#include <string>
#include <vector>

#include "nni/experiment.hpp"
#include "plan/model_plan.hpp"
#include "store/database.hpp"

namespace convtune {

// Each gives an HTML page that needs no other file.

// Of the subjects' trials that the filter admits.
std::string report_page(const Database& database, const std::vector<Subject>& subjects, const TrialFilter& filter);

std::string report_page(const NniExperiment& experiment, const std::string& title);

std::string report_page(const ModelPlan& plan, const std::string& title);

}  // namespace convtune
