#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/trial.hpp"

namespace convtune {

// The sound trials of one search that kept their programs.
struct SearchLeaders {
  std::string compiler;
  std::vector<Trial> trials;  // never empty
};

// `searches` are of one subject, oldest first.
//
// Each search nominates the winner of its final round, or without one its fastest trial. The nominee succeeds the
// earlier winner if its final round timed that kernel again, or if it is faster. So a later final round decides, yet a
// narrowed search does not bury a better kernel that it never tried. Only one regime competes: the default if it has
// a time, or else the latest that has. So does only the compiler of its latest measured search.
// If nothing was measured, the latest search's best prediction wins.
// Stale trials count only if no current one is measured, and stale predictions only if there is nothing else.
std::optional<Trial> pick_winner(std::vector<SearchLeaders> searches);

struct FilteredWinner {
  TrialFilter filter;
  i64 trial = 0;
};

// Of each family and of any, plain or not, in the regime of `overall`. That one wins wherever it is admitted.
std::vector<FilteredWinner> filtered_winners(const std::vector<SearchLeaders>& searches, const Trial& overall);

}  // namespace convtune
