#pragma once

#include <string>
#include <vector>

#include "search/shipped.hpp"
#include "space/space.hpp"

namespace convtune {

struct Guess {
  Candidate candidate;
  std::string reason;  // "the cost model's choice"
};

// The problem's configurations, likeliest winner first. That is the cost model's order, with a head start for the
// winners of nearby problems that shrinks with their distance. `tuned` are of this GPU model, and the earlier of two
// that are equally near counts for more. Throws BadInput if no configuration fits.
std::vector<Guess> rank_guesses(const Problem& problem, const Device& device, const std::vector<TunedProblem>& tuned,
                                const SpaceOptions& options = {});

}  // namespace convtune
