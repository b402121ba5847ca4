#include "store/winner.hpp"

#include <algorithm>
#include <tuple>

namespace convtune {
namespace {

bool is_finalist(const Trial& trial) { return trial.stage == Stage::final_round; }

// A time taken outside a final round is noisier, so it beats a finalist's only by a clear margin.
double handicapped_time(const Trial& trial) { return trial.latency_ms.value() * (is_finalist(trial) ? 1.0 : 1.1); }

const Trial& nominee_of(const SearchLeaders& search) {
  const auto standing = [](const Trial& trial) {
    return std::tuple(!trial.latency_ms, !is_finalist(trial), trial.latency_ms, trial.spilled_bytes > 0,
                      trial.predicted_rank);
  };
  return *std::min_element(search.trials.begin(), search.trials.end(),
                           [&](const Trial& a, const Trial& b) { return standing(a) < standing(b); });
}

bool is_measured(const SearchLeaders& search) { return nominee_of(search).latency_ms.has_value(); }

bool displaces(const SearchLeaders& search, const Trial& holder) {
  const bool timed_again = std::any_of(search.trials.begin(), search.trials.end(), [&](const Trial& trial) {
    return is_finalist(trial) && trial.program_hash == holder.program_hash;
  });
  return timed_again || handicapped_time(nominee_of(search)) < handicapped_time(holder);
}

}  // namespace

std::optional<Trial> pick_winner(const std::vector<SearchLeaders>& searches) {
  if (searches.empty()) return std::nullopt;
  const auto latest = std::find_if(searches.rbegin(), searches.rend(), is_measured);
  if (latest == searches.rend()) return nominee_of(searches.back());

  std::optional<Trial> winner;
  for (const SearchLeaders& search : searches) {
    const bool competes = is_measured(search) && search.compiler == latest->compiler && search.regime == latest->regime;
    if (competes && (!winner || displaces(search, *winner))) winner = nominee_of(search);
  }
  return winner;
}

}  // namespace convtune
