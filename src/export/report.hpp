#pragma once

#include <string>
#include <vector>

#include "nni/experiment.hpp"
#include "store/database.hpp"

namespace convtune {

// One HTML page that needs no other file: templates/report, and the results as JSON for its scripts to draw.

// Of the subjects' trials that the filter admits.
std::string report_page(const Database& database, const std::vector<Subject>& subjects, const TrialFilter& filter);

std::string report_page(const NniExperiment& experiment, const std::string& title);

}  // namespace convtune
