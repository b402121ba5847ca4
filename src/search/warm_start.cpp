#include "search/warm_start.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "search/history.hpp"
#include "search/strategy.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

constexpr size_t kSimilarProblems = 3;

size_t place_of(const Trial& winner, const std::vector<Candidate>& candidates) {
  const auto is_same = [&](const Candidate& candidate) {
    return candidate.family == winner.family && candidate.config.entries().size() == winner.config.entries().size() &&
           differing_parameters(candidate.config, winner.config) == 0;
  };
  return std::find_if(candidates.begin(), candidates.end(), is_same) - candidates.begin();
}

// The candidates with the winner's values, wherever the user has not chosen others.
std::vector<Candidate> listed_like(const Trial& winner, const Problem& problem, const Device& device,
                                   SpaceOptions options) {
  const std::vector<std::string>& families = options.families;
  if (!families.empty() && std::find(families.begin(), families.end(), winner.family) == families.end()) return {};
  if (!options.user_space.empty()) return {};  // it was listed whole
  options.families = {winner.family};
  for (const auto& [name, value] : winner.config.entries()) {
    if (options.pinned.find(name) == nullptr) options.pinned.set(name, value);
  }
  try {
    return list_space(problem, device, options).candidates;
  } catch (const BadInput&) {
    return {};  // another release stored it, with a family or a parameter that this one lacks
  }
}

// The product, or the layer of a chain that has only one, since the same families take both.
const ProductProblem* lone_layer_of(const Problem& problem) {
  const auto* chain = problem.as<ChainProblem>();
  return chain != nullptr && chain->layers.size() == 1 ? chain->layers.data() : problem.as<ProductProblem>();
}

}  // namespace

bool are_alike(const Problem& one, const Problem& other) {
  // Other problems have small spaces, and nothing to learn from their neighbours.
  if (lone_layer_of(one) == nullptr || lone_layer_of(other) == nullptr) return one == other;
  const ProductProblem& a = *lone_layer_of(one);
  const ProductProblem& b = *lone_layer_of(other);
  return a.operation == b.operation && a.dtype == b.dtype && a.out_dtype == b.out_dtype && a.half_sums == b.half_sums &&
         a.layout == b.layout && a.trans_a == b.trans_a && a.trans_b == b.trans_b && a.axes.size() == b.axes.size() &&
         a.packed == b.packed;
}

double doublings(const Problem& first, const Problem& second) {
  if (first == second) return 0;
  const ProductProblem& a = *lone_layer_of(first);
  const ProductProblem& b = *lone_layer_of(second);
  const auto apart = [](Size one, Size other) { return std::abs(std::log2(real(one)) - std::log2(real(other))); };
  double sum = apart(a.batch, b.batch) + apart(a.channels, b.channels) + apart(a.filters, b.filters) +
               apart(a.groups, b.groups) + apart(a.gemm_batch, b.gemm_batch);
  for (size_t i = 0; i < a.axes.size(); ++i) {
    const Axis& one = a.axes[i];
    const Axis& other = b.axes[i];
    sum += apart(one.size, other.size) + apart(one.filter, other.filter) + apart(one.stride, other.stride);
  }
  return sum;
}

std::vector<Trial> similar_winners(const Database& database, const std::vector<Subject>& stored, const Problem& problem,
                                   const Device& device, const Regime& regime, bool with_own) {
  std::multimap<double, i64> nearest_first;
  for (const Subject& subject : stored) {
    if (subject.device.name != device.name || (subject.problem == problem && !with_own) ||
        !are_alike(subject.problem, problem))
      continue;
    nearest_first.emplace(doublings(subject.problem, problem), subject.id);
  }
  std::vector<Trial> winners;
  size_t problems = 0;
  for (const auto& [distance, subject] : nearest_first) {
    const std::vector<Trial> its_winners = current_winners(database, subject, regime);
    winners.insert(winners.end(), its_winners.begin(), its_winners.end());
    if (!its_winners.empty() && ++problems == kSimilarProblems) break;
  }
  return winners;
}

std::vector<size_t> inherit(const std::vector<Trial>& winners, const Problem& problem, const Device& device,
                            const SpaceOptions& options, std::vector<Candidate>& candidates) {
  std::vector<size_t> places;
  for (Trial winner : winners) {
    // A fixed kernel's parameters suit a dynamic one, and the other way round.
    winner.config = without_parameter(winner.config, kDynamicParameter);
    if (options.dynamic_batch) winner.config.set(kDynamicParameter, 1);
    const size_t place = place_of(winner, candidates);
    if (place == candidates.size()) {
      const std::vector<Candidate> listed = listed_like(winner, problem, device, options);
      const size_t found = place_of(winner, listed);
      if (found == listed.size()) continue;
      candidates.push_back(listed[found]);
    }
    places.push_back(place);
  }
  return places;
}

std::vector<size_t> promote(const std::vector<size_t>& places, std::vector<Candidate>& candidates) {
  std::vector<Candidate> reordered;
  std::vector<size_t> new_places;
  for (const size_t place : places) {
    new_places.push_back(reordered.size());
    reordered.push_back(candidates[place]);
  }
  for (size_t place = 0; place < candidates.size(); ++place) {
    if (std::find(places.begin(), places.end(), place) == places.end()) reordered.push_back(candidates[place]);
  }
  candidates = std::move(reordered);
  return new_places;
}

}  // namespace convtune
