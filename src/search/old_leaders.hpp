#pragma once

#include <string>
#include <vector>

#include "nni/experiment.hpp"
#include "space/space.hpp"
#include "store/database.hpp"

namespace convtune {

// Configurations from another database. They may name their family, and need not name every parameter.

// Best first. Throws BadInput if no trial that succeeded has parameters that a kernel could take.
std::vector<Config> leading_configurations(const NniExperiment& experiment);

// Each GPU's in turn: its winner, its plain winner, then its other working trials of that regime, best first.
std::vector<Config> leading_configurations(const Database& database, const std::vector<Subject>& subjects);

// The candidate with these values that adds the least to them: no lowering, and plain, if that can run. The model
// settles the rest. Throws BadInput, with the reason, if the problem, the device or the options allow none.
Candidate simplest_candidate(const Config& parameters, const Problem& problem, const Device& device,
                             SpaceOptions options);

struct Admission {
  std::vector<size_t> places;  // among the candidates
  std::string refusal;         // why the first that was left out does not fit
};

// Finds the first `count` different leaders that fit, and appends those that the candidates lack.
Admission admit_leaders(const std::vector<Config>& leaders, size_t count, const Problem& problem, const Device& device,
                        const SpaceOptions& options, std::vector<Candidate>& candidates);

}  // namespace convtune
