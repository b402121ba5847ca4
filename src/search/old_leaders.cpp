#include "search/old_leaders.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "search/candidates.hpp"
#include "search/ranking.hpp"
#include "search/strategy.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

std::vector<Trial> best_first(const Database& database, i64 subject) {
  const std::optional<Trial> winner = database.winner(subject);
  if (!winner) return {};
  std::vector<Trial> others = database.trials(subject);
  std::erase_if(others, [&](const Trial& trial) {
    return failed(trial) || trial.regime != winner->regime || (winner->latency_ms && !trial.latency_ms);
  });
  sort_best_first(others);
  std::vector<Trial> trials = {*winner};
  if (const auto plain = database.winner(subject, {.family = "", .plain_only = true})) trials.push_back(*plain);
  trials.insert(trials.end(), others.begin(), others.end());
  return trials;
}

// As a user's space, since pins would lose a configuration that is wasteful without a lowering.
void narrow_to(const Config& config, SpaceOptions& options) {
  for (const Config::Entry& entry : config.entries()) {
    const auto is_same = [&](const Parameter& parameter) { return parameter.name == entry.first; };
    if (std::none_of(options.user_space.begin(), options.user_space.end(), is_same)) {
      options.user_space.push_back({entry.first, {entry.second}});
    }
  }
}

}  // namespace

std::vector<Config> leading_configurations(const NniExperiment& experiment) {
  std::vector<Config> leaders;
  std::string refusal = "none of its trials succeeded with a final metric";
  for (const NniTrial& trial : experiment.ranked()) {
    try {
      leaders.push_back(trial.config());
    } catch (const BadInput& error) {
      refusal = fmt::format("trial {} is no kernel's configuration: {}", trial.job, error.what());
    }
  }
  if (leaders.empty()) throw BadInput(refusal);
  return leaders;
}

std::vector<Config> leading_configurations(const Database& database, const std::vector<Subject>& subjects) {
  std::multimap<size_t, Config> by_place;
  for (const Subject& subject : subjects) {
    size_t place = 0;
    for (const Trial& trial : best_first(database, subject.id)) {
      by_place.emplace(place++, parameters_with_family(trial.family, trial.config));
    }
  }
  std::vector<Config> leaders;
  leaders.reserve(by_place.size());
  for (auto& [place, config] : by_place) leaders.push_back(std::move(config));
  return leaders;
}

Candidate simplest_candidate(const Config& parameters, const Problem& problem, const Device& device,
                             SpaceOptions options) {
  const auto excluded = [] { return BadInput("--family, --config or --space leaves it out"); };
  if (parameters.find(kFamilyParameter) != nullptr) {
    const std::string& family = parameters.word(kFamilyParameter);
    if (!options.families.empty() && std::ranges::count(options.families, family) == 0) throw excluded();
    options.families = {family};
  }
  const Config config = without_family(parameters);
  narrow_to(config, options);
  std::vector<Candidate> listed = list_candidates(problem, device, options);
  std::erase_if(listed, [&](const Candidate& candidate) { return differing_parameters(config, candidate.config) > 0; });
  if (listed.empty()) throw excluded();
  return std::ranges::min(listed, {}, [](const Candidate& candidate) {
    return std::pair(candidate.config.entries().size(), !candidate.plain);
  });
}

Admission admit_leaders(const std::vector<Config>& leaders, size_t count, const Problem& problem, const Device& device,
                        const SpaceOptions& options, std::vector<Candidate>& candidates) {
  Admission admission;
  std::set<std::string> seen;
  for (const Config& leader : leaders) {
    if (admission.places.size() == count) break;
    if (!seen.insert(to_string(leader)).second) continue;
    try {
      // The search, and not the old trial, decides whether a kernel takes its batch at run time.
      Config wanted = without_parameter(leader, kDynamicParameter);
      if (!device.has_dependent_launch()) wanted = without_parameter(wanted, "dependent_launch");
      const Candidate found = simplest_candidate(wanted, problem, device, options);
      const auto is_same = [&](const Candidate& one) {
        return one.family == found.family && one.config == found.config;
      };
      const size_t place = std::ranges::find_if(candidates, is_same) - candidates.begin();
      if (place == candidates.size()) candidates.push_back(found);
      if (std::ranges::count(admission.places, place) == 0) admission.places.push_back(place);
    } catch (const BadInput& error) {
      if (admission.refusal.empty()) admission.refusal = error.what();
    }
  }
  return admission;
}

}  // namespace convtune
