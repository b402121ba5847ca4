#include "search/search_fixture.hpp"

namespace convtune {
namespace {

using DynamicSearch = SearchTest;

bool all_dynamic(const SearchResult& result) {
  return std::all_of(result.trials.begin(), result.trials.end(),
                     [](const Trial& trial) { return is_dynamic(trial.config) && !trial.plain; });
}

TEST_F(DynamicSearch, StartsFromTheFixedWinnerButRacesOnlyDynamicKernels) {
  search();
  Config like_fixed = winner().config;
  like_fixed.set(kDynamicParameter, 1);
  const TrialFilter dynamic{.family = "", .dynamic_only = true};
  EXPECT_FALSE(database.winner(1, dynamic));

  options.space.dynamic_batch = true;
  const SearchResult result = search();
  EXPECT_FALSE(result.finished_before);
  EXPECT_TRUE(all_dynamic(result));
  EXPECT_TRUE(std::any_of(result.trials.begin(), result.trials.end(),
                          [&](const Trial& trial) { return trial.config == like_fixed; }));
  const Trial best = database.winner(1, dynamic).value();
  EXPECT_EQ(best.id, result.trials.front().id);

  const SearchResult again = search();
  EXPECT_TRUE(again.finished_before);
  EXPECT_EQ(again.trials, std::vector{best});

  options.space.dynamic_batch = false;
  options.retune = true;
  search();
  const Trial kept = database.winner(1, dynamic).value();
  EXPECT_EQ(kept.program_hash, best.program_hash);
  EXPECT_TRUE(database.kept_program(kept.id).value().plan.takes_batch());
}

}  // namespace
}  // namespace convtune
