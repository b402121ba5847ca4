#include "search/search.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "codegen/compile_pool.hpp"
#include "profiler/worker.hpp"
#include "search/candidates.hpp"
#include "search/fake_workers.hpp"
#include "search/model_strategy.hpp"
#include "search/ranking.hpp"
#include "search/search_fixture.hpp"
#include "search/warm_start.hpp"
#include "search/workers.hpp"
#include "store/database.hpp"
#include "support/files.hpp"

namespace convtune {
namespace {

using testing::HasSubstr;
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
  options.retune = true;
  EXPECT_EQ(search().trials.front().program_hash, first.program_hash);
  EXPECT_GT(winner().id, first.id);
}

TEST_F(SearchTest, EachRegimeResumesAndWinsOnItsOwn) {
  options.trials = 4;
  const Trial cold = search().trials.front();
  options.regime = {CacheState::warm, TimingData::ones};
  const SearchResult warm = search();
  EXPECT_FALSE(warm.finished_before);
  EXPECT_EQ(warm.reused, 0);
  EXPECT_LT(warm.trials.front().latency_ms, 1);
  EXPECT_EQ(warm.trials.front().regime, options.regime);
  EXPECT_EQ(winner().id, cold.id);
  EXPECT_EQ(search().trials.front().id, warm.trials.front().id);
  options.regime = {};
  EXPECT_EQ(search().trials.front().id, cold.id);
}

TEST_F(SearchTest, ANoteSaysWhatDisturbedTheStoredTime) {
  options.seed = kBusyUntilTheRace;
  search();
  std::set<std::pair<bool, std::string>> notes;
  for (const Trial& trial : stored()) notes.emplace(trial.stage == Stage::final_round, trial.note);
  EXPECT_THAT(notes, testing::ElementsAre(testing::Pair(false, "timed while it was busy"), testing::Pair(true, "")));
}

TEST_F(SearchTest, EarlierWinnersCountAgainstTheBudget) {
  search();
  options.trials = 4;
  options.space.families = {"mma"};
  options.retune = true;
  EXPECT_EQ(search().trials.size(), 4);
}

TEST_F(SearchTest, AFinishedSearchStartsOnlyTheWorkerThatNamesTheGpu) {
  options.trials = 4;
  search();
  const std::string before = read_file(database.path());
  options.executable = folder / "logging-worker";
  write_file_atomically(options.executable, "#!/bin/sh\necho $1 >> \"$0.log\"\nexec '" +
                                                std::filesystem::canonical(own_executable()).string() + "' $1\n");
  std::filesystem::permissions(options.executable, std::filesystem::perms::owner_all);
  options.jobs = 3;
  const SearchResult again = search();
  EXPECT_TRUE(again.finished_before);
  EXPECT_EQ(again.trials.at(0), winner());
  EXPECT_EQ(read_file(options.executable + ".log"), std::string(kGpuWorkerArgument) + "\n");
  EXPECT_EQ(read_file(database.path()), before);

  options.topk = 9;
  EXPECT_FALSE(search().finished_before);
}

TEST_F(SearchTest, AnInterruptedSearchResumesAndRunsOnlyFinalistsAgain) {
  options.strategy = "exhaustive";
  options.trials = 16;
  options.interrupted = [&] { return reported >= 10; };
  const std::vector<Trial> first = search().trials;
  options.interrupted = [] { return false; };
  const SearchResult resumed = search();
  EXPECT_EQ(resumed.trials.size(), 16);
  EXPECT_GE(resumed.reused, 3);
  for (const Trial& old : first) {
    for (const Trial& trial : database.trials_of_search(2)) {
      EXPECT_TRUE(trial.program_hash != old.program_hash || trial.stage == Stage::final_round);
    }
  }
  EXPECT_EQ(winner().id, resumed.trials.front().id);
  EXPECT_EQ(winner().stage, Stage::final_round);
}

TEST_F(SearchTest, OtherOptionsOverTheSameCandidatesMeasureNothingUnlessRetuning) {
  options.trials = 4;
  search();
  options.seed = kAllWrong;  // so that any measurement shows
  EXPECT_EQ(search().reused, 4);
  EXPECT_EQ(stored().size(), 4);
  options.retune = true;
  EXPECT_THAT(error_of<Error>([&] { search(); }), HasSubstr("planted"));
  EXPECT_EQ(stored().size(), 8);

  options.retune = false;
  options.seed = kSound;
  EXPECT_THAT(error_of<Error>([&] { search(); }), HasSubstr("--retune"));
  EXPECT_EQ(stored().size(), 8);
}

TEST_F(SearchTest, StoredTimesFeedTheStrategy) {
  options.topk = 2;
  options.jobs = 1;  // so that the times arrive in one order
  const size_t first_round =
      ModelStrategy(list_candidates(layer(), target_device("h100"), {}), measuring_quotas(2)).foreseen().size();
  const size_t with_refinement = search().trials.size();
  EXPECT_GT(with_refinement, first_round);
  // The made-up final round slows the leaders, which would send the next search to others' neighbours.
  change_database("UPDATE trials SET latency_ms = latency_ms / 1.1 WHERE stage = 'final_round'");
  options.trials = 1000;
  EXPECT_GT(search().reused, first_round);
}

TEST_F(SearchTest, AFinishedProblemLeavesTheOthersTheirShareOfTheBudget) {
  options.trials = 8;
  Search({layer(1), layer(2)}, options).run(database, *this);
  ProductProblem as_long = layer(2);
  as_long.epilogue.activation = Activation::silu;
  const std::vector<SearchResult> results = Search({layer(1), as_long}, options).run(database, *this);
  EXPECT_TRUE(results.at(0).finished_before);
  EXPECT_EQ(results.at(1).trials.size(), 4);
}

TEST_F(SearchTest, AChangedCompilerOrTemplateMakesTrialsStale) {
  options.trials = 3;
  search();
  change_database("UPDATE searches SET compiler = 'NVRTC 1.0'; UPDATE trials SET latency_ms = 0.001");
  const SearchResult recompiled = search();
  EXPECT_EQ(recompiled.newly_stale, 3);
  EXPECT_EQ(recompiled.reused, 0);
  EXPECT_GT(winner().latency_ms, 1);

  // As if other templates had rendered the winner, and only the winner, differently.
  const i64 outdated = winner().id;
  change_database(
      "UPDATE searches SET options = options || '0';"
      "UPDATE trials SET program_hash = 'other', latency_ms = 0.001 WHERE id = " +
      std::to_string(outdated));
  EXPECT_EQ(search().newly_stale, 1);
  EXPECT_TRUE(database.trial(outdated).value().stale);
  EXPECT_GT(winner().latency_ms, 1);
  EXPECT_TRUE(search().finished_before);
}

TEST_F(SearchTest, MemoryDoesNotGrowByASourceForEachTrial) {
  options.strategy = "exhaustive";
  options.trials = 80;
  search();
  const size_t source_bytes = database.kept_program(winner().id).value().source.size();
  // Each kernel that is held costs two sources, since the fake compiler's image is one. Finalists come and go.
  EXPECT_LT(heap_bytes.at(79), heap_bytes.at(19) + 30 * source_bytes);
}

TEST_F(SearchTest, ATrialBudgetFollowsEachProblemsShareOfTheTime) {
  options.strategy = "exhaustive";
  options.trials = 23;
  options.counts = {1, 1, 4};  // so the shares are nearly 1, 3 and 16 twentieths
  const std::vector<SearchResult> results =
      Search({layer(1000), layer(3000), layer(4000)}, options).run(database, *this);
  EXPECT_EQ(results.at(0).trials.size(), 2);
  EXPECT_EQ(results.at(1).trials.size(), 4);
  EXPECT_EQ(results.at(2).trials.size(), 17);
  EXPECT_EQ(results.at(0).trials.front().stage, Stage::final_round);
}

TEST_F(SearchTest, SpareCompilersStartOnTheNextProblem) {
  options.cache.emplace(folder / "cubins");
  const Device device = target_device("h100");
  const std::string next = render_program(layer(2), device, list_candidates(layer(2), device, {}).at(0)).source;
  options.interrupted = [&] {
    if (database.trials(1).empty() || database.winner(1)->stage != Stage::final_round) return false;
    for (int wait = 0; wait < 2000 && !options.cache->find(next, compile_target(device)); ++wait) usleep(10'000);
    return true;
  };
  const std::vector<SearchResult> results = Search({layer(1), layer(2)}, options).run(database, *this);
  EXPECT_THAT(results.at(1).trials, testing::IsEmpty());
  EXPECT_TRUE(options.cache->find(next, compile_target(device)));
}

TEST_F(SearchTest, ASpentTimeLimitStillGivesAWinner) {
  options.time_limit_s = 1e-6;
  EXPECT_EQ(search().trials.size(), 1);
  EXPECT_EQ(winner().stage, Stage::final_round);
}

TEST_F(SearchTest, RandomAndEvolutionKeepToTheirBudgetsAndGiveAWinner) {
  options.space.families = {"mma"};
  for (const auto& [strategy, batch] : {std::pair("random", 1), {"evolution", 3}}) {
    options.strategy = strategy;
    options.trials = 20;
    options.time_limit_s.reset();
    const SearchResult counted = Search({layer(batch)}, options).run(database, *this).at(0);
    EXPECT_EQ(counted.trials.size(), 20);
    EXPECT_EQ(counted.trials.front().stage, Stage::final_round);
    EXPECT_GT(counted.space_size, list_candidates(layer(batch), target_device("h100"), options.space).size());
    options.time_limit_s = 1e-6;
    const SearchResult hurried = Search({layer(batch + 1)}, options).run(database, *this).at(0);
    EXPECT_EQ(hurried.trials.size(), 1);
    EXPECT_EQ(hurried.trials.front().stage, Stage::final_round);
  }
}

TEST_F(SearchTest, StartsFromTheWinnersOfSimilarProblemsWhereTheOptionsAllow) {
  // No shortlist has it, since narrow accesses are wasteful.
  options.space.pinned = parse_config("vec=1");
  options.trials = 1;
  const Config odd = search().trials.at(0).config;
  options.trials = 5;
  const auto tries_it = [&](const ProductProblem& problem, const char* pins) {
    options.space.pinned = parse_config(pins);
    const std::vector<Trial> trials = Search({problem}, options).run(database, *this).at(0).trials;
    return std::any_of(trials.begin(), trials.end(), [&](const Trial& trial) { return trial.config == odd; });
  };
  options.space.families = {"mma"};
  ProductProblem other_type = layer();
  other_type.dtype = other_type.out_dtype = DataType::bf16;
  EXPECT_FALSE(tries_it(other_type, ""));
  EXPECT_FALSE(tries_it(layer(64), "vec=8"));
  EXPECT_TRUE(tries_it(layer(9), ""));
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

  options.executable = own_executable();
  EXPECT_FALSE(search().finished_before);
}

TEST_F(SearchTest, RefusesWhatCannotBeSearched) {
  EXPECT_THAT(error_of([&] { Search({layer(1'000'000)}, options); }), HasSubstr("GiB"));
  options.gpus.indices = {3};
  EXPECT_THAT(error_of<GpuUnusable>([&] { search(); }), HasSubstr("--device 3"));
  options.gpus = {};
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

TEST(CompilePool, WorkAheadYieldsToSubmittedWorkAndIsDoneOnce) {
  const ScratchFolder folder;
  CompilePool pool(own_executable(), 1, CompilePool::kTimeLimit, CubinCache(folder.path()));
  pool.submit(0, "hang", {});
  EXPECT_FALSE(pool.next(Seconds(0.1)));
  for (const char* source : {"later", "hang"}) pool.compile_ahead(source, {});
  pool.cancel();
  pool.submit(1, "later", {});
  EXPECT_EQ(pool.next(Seconds(20)).value().compilation.image, "later");
  // The only worker now hangs, and the cache answers all the same.
  pool.submit(2, "later", {});
  EXPECT_EQ(pool.next(Seconds(0)).value().ticket, 2);
}

TEST(CompilePool, EqualSourcesShareAWorkerAndEachGetsAResult) {
  CompilePool pool(own_executable(), 2);
  size_t ticket = 0;
  for (const char* source : {"hang", "hang", "fine", "fine", "crash", "crash"}) pool.submit(ticket++, source, {});
  for (ticket = 2; ticket < 4; ++ticket) EXPECT_EQ(pool.next(Seconds(20)).value().compilation.image, "fine");
  for (; ticket < 6; ++ticket) EXPECT_EQ(pool.next(Seconds(20)).value().ticket, ticket);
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
