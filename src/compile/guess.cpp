#include "compile/guess.hpp"

#include <cmath>
#include <map>

#include "search/candidates.hpp"
#include "search/warm_start.hpp"

namespace convtune {
namespace {

constexpr size_t kNeighbours = 3;
// The winner of a problem of the same sizes is preferred unless it is predicted this much slower than the best.
constexpr double kLargestHeadStart = 0.5;
constexpr double kDoublingsToHalveIt = 1;
// Another epilogue seldom changes the winner.
constexpr double kEpilogueDistance = 0.25;

std::multimap<double, const TunedProblem*> nearest_first(const Problem& problem,
                                                         const std::vector<TunedProblem>& tuned) {
  std::multimap<double, const TunedProblem*> neighbours;
  for (const TunedProblem& other : tuned) {
    if (!are_alike(problem, other.problem)) continue;
    const double apart = doublings(problem, other.problem) + (other.problem == problem ? 0 : kEpilogueDistance);
    neighbours.emplace(apart, &other);
  }
  while (neighbours.size() > kNeighbours) neighbours.erase(std::prev(neighbours.end()));
  return neighbours;
}

}  // namespace

std::vector<Guess> rank_guesses(const Problem& problem, const Device& device, const std::vector<TunedProblem>& tuned,
                                const SpaceOptions& options) {
  std::vector<Candidate> candidates = list_candidates(problem, device, options);
  struct Endorsement {
    double discount;
    const Problem* by;
  };
  std::map<size_t, Endorsement> endorsements;  // by place among the candidates
  for (const auto& [apart, neighbour] : nearest_first(problem, tuned)) {
    const double head_start = kLargestHeadStart * std::exp2(-apart / kDoublingsToHalveIt);
    // What won on this very problem needs no prediction.
    const double discount = neighbour->problem == problem ? 0 : 1 / (1 + head_start);
    for (const size_t place : inherit({neighbour->winner}, problem, device, options, candidates)) {
      endorsements.insert({place, {discount, &neighbour->problem}});
    }
  }

  std::multimap<double, Guess> ranked;
  for (size_t place = 0; place < candidates.size(); ++place) {
    const Candidate& candidate = candidates[place];
    if (const auto found = endorsements.find(place); found != endorsements.end()) {
      const auto& [discount, by] = found->second;
      ranked.emplace(discount * candidate.predicted_us, Guess{candidate, "the winner of " + to_flags(*by)});
    } else {
      ranked.emplace(candidate.predicted_us, Guess{candidate, "the cost model's choice"});
    }
  }
  std::vector<Guess> guesses;
  guesses.reserve(ranked.size());
  for (auto& [score, guess] : ranked) guesses.push_back(std::move(guess));
  return guesses;
}

}  // namespace convtune
