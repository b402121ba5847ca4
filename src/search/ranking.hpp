#pragma once

#include <optional>
#include <string>
#include <vector>

#include "profiler/measurement.hpp"
#include "search/tier.hpp"
#include "store/trial.hpp"

namespace convtune {

// What a search concludes from its trials.

// Sets the status, reason and times, and the stage up to Stage::full.
void apply(const Measurement& measurement, Trial& trial);

std::optional<double> best_latency(const std::vector<Trial>& trials, Tier tier);

// The places of the trials that could still win their tier, given the noise of a first timing.
std::vector<size_t> choose_finalists(const std::vector<Trial>& trials);

// In the order of SearchResult::trials.
void sort_best_first(std::vector<Trial>& trials);

// Empty if any trial is sound. Otherwise it gives the commonest kind of failure, with an example.
std::string total_failure(const std::vector<Trial>& trials);

}  // namespace convtune
