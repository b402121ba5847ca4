#pragma once

#include <filesystem>
#include <vector>

#include "cli/commands.hpp"
#include "nni/experiment.hpp"

namespace convtune {

// What the commands do when --db is a database that NNI wrote.

void print_nni_best(const BestCommand& command, const NniExperiment& experiment);
void print_nni_trials(const TrialsCommand& command, const NniExperiment& experiment);

// Renders a trial's configuration for the stated problem, as unmeasured. Returns the paths that it wrote.
std::vector<std::filesystem::path> export_nni_trial(const ExportCommand& command, const NniExperiment& experiment);

// Throws Error if no trial has a metric.
NniTrial best_nni_trial(const NniExperiment& experiment, const Selection& selection);

// Throws BadInput for a filter, since NNI records nothing that it could choose by.
void refuse_nni_filter(const TrialFilter& filter, const Selection& selection);

// The same, and gives notice that a problem or a GPU narrows nothing.
void check_nni_selection(const Selection& selection, const TrialFilter& filter);

}  // namespace convtune
