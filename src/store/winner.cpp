#include "store/winner.hpp"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

namespace convtune {
namespace {

bool is_finalist(const Trial& trial) { return trial.stage == Stage::final_round; }

// A time taken outside a final round is noisier, so it beats a finalist's only by a clear margin.
double handicapped_time(const Trial& trial) { return trial.latency_ms.value() * (is_finalist(trial) ? 1.0 : 1.1); }

const Trial& nominee_of(const SearchLeaders& search) {
  const auto standing = [](const Trial& trial) {
    return std::tuple(!is_finalist(trial), trial.latency_ms, trial.spilled_bytes > 0, trial.predicted_rank);
  };
  return *std::min_element(search.trials.begin(), search.trials.end(),
                           [&](const Trial& a, const Trial& b) { return standing(a) < standing(b); });
}

bool displaces(const SearchLeaders& search, const Trial& holder) {
  const bool timed_again = std::any_of(search.trials.begin(), search.trials.end(), [&](const Trial& trial) {
    return is_finalist(trial) && trial.program_hash == holder.program_hash;
  });
  return timed_again || handicapped_time(nominee_of(search)) < handicapped_time(holder);
}

void keep_one_regime(std::vector<SearchLeaders>& searches) {
  std::pair most(false, false);
  Regime chosen;
  for (const SearchLeaders& search : searches) {
    for (const Trial& trial : search.trials) {
      const std::pair claim(trial.latency_ms.has_value(), trial.regime == Regime());
      if (claim < most) continue;
      most = claim;
      chosen = trial.regime;
    }
  }
  std::erase_if(searches, [&](const SearchLeaders& search) { return search.trials.front().regime != chosen; });
}

void keep_most_trusted(std::vector<SearchLeaders>& searches) {
  const auto doubt = [](const Trial& trial) { return std::pair(!trial.latency_ms, trial.stale); };
  std::pair least(true, true);
  for (const SearchLeaders& search : searches) {
    for (const Trial& trial : search.trials) least = std::min(least, doubt(trial));
  }
  for (SearchLeaders& search : searches) {
    std::erase_if(search.trials, [&](const Trial& trial) { return doubt(trial) != least; });
  }
  std::erase_if(searches, [](const SearchLeaders& search) { return search.trials.empty(); });
}

std::vector<SearchLeaders> admitted(const std::vector<SearchLeaders>& searches, const TrialFilter& filter) {
  std::vector<SearchLeaders> kept;
  for (const SearchLeaders& search : searches) {
    SearchLeaders part{search.compiler, {}};
    std::copy_if(search.trials.begin(), search.trials.end(), std::back_inserter(part.trials),
                 [&](const Trial& trial) { return filter.admits(trial); });
    if (!part.trials.empty()) kept.push_back(std::move(part));
  }
  return kept;
}

}  // namespace

std::optional<Trial> pick_winner(std::vector<SearchLeaders> searches) {
  keep_one_regime(searches);
  keep_most_trusted(searches);
  if (searches.empty()) return std::nullopt;
  const SearchLeaders& latest = searches.back();
  if (!latest.trials.front().latency_ms) return nominee_of(latest);

  std::optional<Trial> winner;
  for (const SearchLeaders& search : searches) {
    const bool competes = search.compiler == latest.compiler;
    if (competes && (!winner || displaces(search, *winner))) winner = nominee_of(search);
  }
  return winner;
}

std::vector<FilteredWinner> filtered_winners(const std::vector<SearchLeaders>& searches, const Trial& overall) {
  std::set<std::string> families = {""};
  for (const SearchLeaders& search : searches) {
    for (const Trial& trial : search.trials) families.insert(trial.family);
  }
  std::vector<FilteredWinner> winners;
  for (const std::string& family : families) {
    for (const bool plain_only : {false, true}) {
      const TrialFilter filter{family, plain_only, overall.regime};
      const std::optional<Trial> winner = filter.admits(overall) ? overall : pick_winner(admitted(searches, filter));
      if (winner) winners.push_back({filter, winner->id});
    }
  }
  return winners;
}

}  // namespace convtune
