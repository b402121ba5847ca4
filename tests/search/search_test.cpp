#include "search/search.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "codegen/compile_pool.hpp"
#include "search/fake_workers.hpp"
#include "search/ranking.hpp"
#include "search/workers.hpp"
#include "store/database.hpp"
#include "support/scratch.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;

Problem layer(i64 batch = 8) {
  return {.epilogue = {},
          .batch = batch,
          .channels = 64,
          .filters = 128,
          .axes = {{28, 3, 1, 1, 1, 1}, {28, 3, 1, 1, 1, 1}}};
}

i64 count(const SearchResult& result, Status status) {
  return std::count_if(result.trials.begin(), result.trials.end(), [&](const Trial& t) { return t.status == status; });
}

class SearchTest : public testing::Test, public SearchObserver {
 protected:
  SearchTest() {
    options.executable = own_executable();
    options.jobs = 2;
    options.topk = 8;
  }

  void problem_started(size_t /*index*/, i64 /*space_size*/) override {}
  void problem_finished(size_t /*index*/, const SearchResult& /*result*/) override {}
  void trial_stored(const Trial& trial, const SearchProgress& progress) override {
    EXPECT_TRUE(database.trial(trial.id));
    EXPECT_LE(progress.done, progress.expected);
    ++reported;
  }

  SearchResult search() { return Search({layer()}, options).run(database, *this).at(0); }
  Trial winner() const { return database.winner(database.subjects().at(0).id).value(); }

  ScratchFolder folder;
  Database database{folder / "trials.sqlite", Database::Access::create};
  SearchOptions options;
  size_t reported = 0;
};

TEST_F(SearchTest, StoresEachProgramOnceAndTheFinalRoundGivesTheWinnersTime) {
  const SearchResult result = search();
  EXPECT_GT(result.trials.size(), 8);
  EXPECT_EQ(reported, result.trials.size());
  std::set<std::string> hashes;
  for (const Trial& trial : result.trials) EXPECT_TRUE(hashes.insert(trial.program_hash).second);

  EXPECT_EQ(winner().id, result.trials.front().id);
  EXPECT_EQ(winner().stage, Stage::final_round);
  EXPECT_GE(winner().latency_ms, 1.1);
  EXPECT_EQ(winner().registers, 40);
  for (const Tier tier : kTiers) {
    const auto best =
        std::find_if(result.trials.begin(), result.trials.end(), [&](const Trial& t) { return in_tier(t, tier); });
    ASSERT_NE(best, result.trials.end());
    EXPECT_EQ(best->stage, Stage::final_round);
  }
}

TEST_F(SearchTest, ANarrowerSearchRacesTheEarlierWinner) {
  const Trial first = search().trials.front();
  options.trials = 1;
  EXPECT_EQ(search().trials.front().program_hash, first.program_hash);
  EXPECT_GT(winner().id, first.id);
}

TEST_F(SearchTest, ATrialBudgetIsSharedAmongTheProblems) {
  options.trials = 7;
  const std::vector<SearchResult> results = Search({layer(1), layer(2)}, options).run(database, *this);
  EXPECT_EQ(results.at(0).trials.size(), 3);
  EXPECT_EQ(results.at(1).trials.size(), 4);
  EXPECT_EQ(results.at(1).trials.front().stage, Stage::final_round);
}

TEST_F(SearchTest, ASpentTimeLimitStillGivesAWinner) {
  options.time_limit_s = 1e-6;
  EXPECT_EQ(search().trials.size(), 1);
  EXPECT_EQ(winner().stage, Stage::final_round);
}

TEST_F(SearchTest, ADeadWorkerCostsOneTrial) {
  options.seed = kDiesOnEveryThirdCandidate;
  options.trials = 7;
  const SearchResult result = search();
  EXPECT_EQ(count(result, Status::crash), 2);
  EXPECT_EQ(count(result, Status::ok), 5);
  EXPECT_THAT(result.trials.back().reason, HasSubstr("exited with code 9"));
}

TEST_F(SearchTest, AFinalistThatFailsCannotWin) {
  options.seed = kWrongInTheRace;
  const Trial loser = search().trials.back();
  EXPECT_EQ(database.trial(loser.id).value().status, Status::wrong_result);
  EXPECT_FALSE(database.trial(loser.id).value().latency_ms);
  EXPECT_EQ(winner().status, Status::ok);
}

TEST_F(SearchTest, FailsWithTheReasonWhenNothingWorks) {
  options.seed = kAllWrong;
  EXPECT_THAT(error_of<Error>([&] { search(); }), HasSubstr("planted: everywhere"));
}

TEST_F(SearchTest, AnInterruptionKeepsTheBestSoFar) {
  options.interrupted = [&] { return reported >= 3; };
  const std::vector<SearchResult> results = Search({layer(1), layer(2)}, options).run(database, *this);
  ASSERT_EQ(results.size(), 1);
  EXPECT_TRUE(results[0].interrupted);
  EXPECT_THAT(results[0].trials, testing::SizeIs(testing::AnyOf(3, 4)));
  EXPECT_EQ(winner().id, results[0].trials.front().id);
}

TEST_F(SearchTest, OfflineCompilesRealKernelsAndStoresNoTime) {
  options.executable = CONVTUNE_PROGRAM;
  options.offline = true;
  options.target = "a100";
  const SearchResult result = search();
  EXPECT_EQ(count(result, Status::unmeasured), result.trials.size());
  EXPECT_FALSE(winner().latency_ms);
  EXPECT_GT(winner().registers, 0);
}

TEST_F(SearchTest, RefusesWhatCannotBeSearched) {
  EXPECT_THAT(error_of([&] { Search({layer(1'000'000)}, options); }), HasSubstr("GiB"));
  options.device = 3;
  EXPECT_THAT(error_of<GpuUnusable>([&] { search(); }), HasSubstr("--device 3"));
  options.device.reset();
  options.strategy = "guess";
  EXPECT_THAT(error_of([&] { search(); }), HasSubstr("model, exhaustive"));
  EXPECT_TRUE(database.subjects().empty());
}

TEST(CompilePool, ACrashOrAHangCostsOneSource) {
  CompilePool pool(own_executable(), 1, Seconds(1));
  size_t ticket = 0;
  for (const char* source : {"crash", "hang", "fine"}) pool.submit(ticket++, source, {});
  const auto next = [&] { return pool.next(Seconds(20)).value(); };
  EXPECT_THAT(next().compilation.first_error(), HasSubstr("exited with code 9"));
  EXPECT_TRUE(next().timed_out);
  const CompilePool::Result last = next();
  EXPECT_EQ(last.ticket, 2);
  EXPECT_EQ(last.compilation.image, "fine");
}

TEST(CompilePool, CancellingFreesABusyWorker) {
  CompilePool pool(own_executable(), 1);
  pool.submit(0, "hang", {});
  EXPECT_FALSE(pool.next(Seconds(0.1)));
  pool.cancel();
  pool.submit(1, "fine", {});
  EXPECT_EQ(pool.next(Seconds(20)).value().ticket, 1);
}

}  // namespace
}  // namespace convtune
