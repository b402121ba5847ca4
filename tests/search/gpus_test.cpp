#include <fstream>
#include <map>
#include <set>

#include "codegen/compile_pool.hpp"
#include "gpu/devices.hpp"
#include "profiler/protocol.hpp"
#include "search/budgets.hpp"
#include "search/fake_workers.hpp"
#include "search/search_fixture.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(GpuList, IsAnIndexAListOrAll) {
  EXPECT_THAT(parse_gpu_list("3").indices, ElementsAre(3));
  EXPECT_THAT(parse_gpu_list(" 2, 0 ,010").indices, ElementsAre(2, 0, 10));
  EXPECT_TRUE(parse_gpu_list(" All ").all);
  for (const char* junk : {"", ",", "0,", "0,,1", "0 1", "0-1", "-1", "1.0", "0,all", "cuda:0", "4294967296"}) {
    EXPECT_THAT(error_of([&] { parse_gpu_list(junk); }), HasSubstr("a list such as 0,1")) << junk;
  }
  EXPECT_THAT(error_of([] { parse_gpu_list("1,0,01"); }), HasSubstr("GPU 1 twice"));
}

TEST(GpuList, MustNameGpusThatExistAndAreOfOneModel) {
  Gpus gpus;
  gpus.absence = "no driver";
  const auto choose = [&](const char* list) { return choose_gpus(gpus, parse_gpu_list(list)); };
  EXPECT_THAT(error_of<GpuUnusable>([&] { choose("all"); }), HasSubstr("--device all: no driver"));
  gpus.devices = {target_device("h100"), target_device("h100")};
  EXPECT_THAT(choose("all"), ElementsAre(0, 1));
  EXPECT_THAT(choose_gpus(gpus, {}), ElementsAre(0));
  EXPECT_THAT(error_of<GpuUnusable>([&] { choose("0,2"); }), HasSubstr("--device 2"));
  gpus.devices.push_back(target_device("a100"));
  EXPECT_THAT(choose("1,0"), ElementsAre(1, 0));
  EXPECT_THAT(error_of([&] { choose("all"); }), HasSubstr("--device 0,1 (NVIDIA H100"));
  EXPECT_THAT(error_of([&] { choose("1,2"); }), HasSubstr("--device 2 (NVIDIA A100"));
}

TEST(Budgets, ProblemsThatRunSideBySideShareOneClockAndOneCount) {
  SearchOptions options;
  options.trials = 40;
  options.time_limit_s = 1e6;
  Budgets budgets(std::vector<Problem>(4, layer()), options);
  budgets.run_side_by_side(2);
  for (const size_t index : {1, 0}) {
    const Budget budget = budgets.start(index, nullptr);
    EXPECT_EQ(budget.trials, 10);
    EXPECT_NEAR(budget.time.value().count(), 5e5, 1e3);
  }
  budgets.finish(0, 2);
  EXPECT_EQ(budgets.start(2, nullptr).trials, 14);
  budgets.finish(1, 10);
  const Budget last = budgets.start(3, nullptr);
  EXPECT_EQ(last.trials, 14);
  EXPECT_NEAR(last.time.value().count(), 1e6, 1e3);  // more is unclaimed, but the limit ends it
}

TEST(CompilePool, ClientsKeepTheirOwnWorkAndResults) {
  CompilePool pool(own_executable(), 1);
  pool.submit(7, "hang", {}, 0);
  pool.submit(7, "the other's", {}, 1);
  pool.submit(8, "forgotten", {}, 0);
  pool.cancel(0);
  pool.submit(9, "mine", {}, 0);
  EXPECT_EQ(pool.next(Seconds(20), 0).value().compilation.image, "mine");
  pool.cancel(0);
  EXPECT_EQ(pool.next(Seconds(0), 1).value().compilation.image, "the other's");
}

TEST(CompilePool, GivesEachWaitingThreadItsOwnResult) {
  CompilePool pool(own_executable(), 2);
  pool.submit(1, "submitted", {});
  for_each_in_parallel(
      20,
      [&](size_t index) {
        EXPECT_EQ(pool.compile("source " + std::to_string(index), {}).image, "source " + std::to_string(index));
      },
      6);
  EXPECT_EQ(pool.next(Seconds(20)).value().compilation.image, "submitted");
}

class GpusTest : public SearchTest {
 protected:
  GpusTest() {
    setenv(kGpuJournal, (folder / "journal").c_str(), 1);
    options.gpus.indices = {2, 1};
    options.strategy = "exhaustive";
    options.space.families = {"mma"};
    options.trials = 12;
  }
  ~GpusTest() override { unsetenv(kGpuJournal); }

  void problem_started(size_t index) override { heard.push_back(index); }
  void problem_finished(size_t index, const SearchResult& /*result*/) override { heard.push_back(index); }
  void trial_stored(const Trial& trial, const SearchProgress& progress) override {
    SearchTest::trial_stored(trial, progress);
    heard.push_back(progress.problem);
  }

  std::vector<SearchResult> search_batches(const std::vector<i64>& batches) {
    std::vector<Problem> problems(batches.size());
    std::ranges::transform(batches, problems.begin(), layer);
    std::filesystem::remove(folder / "journal");
    return Search(problems, options).run(database, *this);
  }

  // The GPU of each such request, by the problem's batch.
  std::map<i64, std::multiset<int>> asked_to(Request::Kind wanted) const {
    std::map<i64, std::multiset<int>> gpus;
    std::ifstream journal(folder / "journal");
    for (int gpu = 0, kind = 0, batch = 0; journal >> gpu >> kind >> batch;) {
      if (kind == static_cast<int>(wanted)) gpus[batch].insert(gpu);
    }
    return gpus;
  }

  std::vector<size_t> heard;  // the problem of each call
};

TEST_F(GpusTest, ProblemsAreTunedAtOnceEachOnOneGpuAndReportedInOrder) {
  options.seed = kNeedsCompany;
  options.jobs = 1;
  options.trials = 24;
  options.counts = {1000, 1, 1, 1};  // so the first ends last
  const std::vector<SearchResult> results = search_batches({1, 2, 3, 4});
  ASSERT_EQ(results.size(), 4);
  auto measured = asked_to(Request::Kind::measure);
  auto raced = asked_to(Request::Kind::race);
  for (const SearchResult& result : results) {
    const i64 batch = result.problem.batch();
    EXPECT_EQ(count(result, Status::ok), result.trials.size());
    EXPECT_EQ(result.trials.at(0).stage, Stage::final_round);
    ASSERT_EQ(raced[batch].size(), 1);
    EXPECT_EQ(measured[batch].count(*raced[batch].begin()), result.trials.size());
  }
  EXPECT_THAT(raced[1], ElementsAre(2));
  EXPECT_THAT(raced[2], ElementsAre(1));
  EXPECT_EQ(reported, 24);
  EXPECT_TRUE(std::ranges::is_sorted(heard));
}

TEST_F(GpusTest, OneProblemIsMeasuredOnAllAtOnceAndDecidedOnTheFirst) {
  options.cache.emplace(folder / "cubins");  // so that the second search has candidates waiting for a GPU
  options.gpus = {};
  const Config alone = search().trials.at(0).config;
  options.gpus.all = true;
  options.retune = true;
  options.seed = kNeedsCompany;
  const SearchResult result = search_batches({8}).at(0);
  EXPECT_EQ(count(result, Status::ok), 12);
  EXPECT_EQ(result.trials.at(0).config, alone);
  const std::multiset<int> measured = asked_to(Request::Kind::measure).at(8);
  EXPECT_EQ(measured.size(), 12);
  EXPECT_THAT(std::set(measured.begin(), measured.end()), ElementsAre(0, 1, 2));
  EXPECT_THAT(asked_to(Request::Kind::race).at(8), ElementsAre(0));
}

TEST_F(GpusTest, WhatOneGpuHasFinishedIsNotTunedAgain) {
  options.trials.reset();
  options.strategy = "model";
  options.topk = 1;
  options.gpus = {};
  search_batches({1, 3});
  heard.clear();
  options.gpus.indices = {2, 1};
  const std::vector<SearchResult> results = search_batches({1, 2, 3, 4});
  ASSERT_EQ(results.size(), 4);
  for (const SearchResult& result : results) EXPECT_EQ(result.finished_before, result.problem.batch() % 2 == 1);
  EXPECT_EQ(asked_to(Request::Kind::race), (std::map<i64, std::multiset<int>>{{2, {2}}, {4, {1}}}));
  EXPECT_TRUE(std::ranges::is_sorted(heard));
}

TEST_F(GpusTest, ASpentTimeLimitStillGivesEachProblemAWinner) {
  options.time_limit_s = 1e-6;
  const std::vector<SearchResult> results = search_batches({1, 2, 3});
  EXPECT_THAT(results, testing::SizeIs(3));
  EXPECT_THAT(results, Each(testing::Field(&SearchResult::trials,
                                           ElementsAre(testing::Field(&Trial::stage, Stage::final_round)))));
}

TEST_F(GpusTest, AGpuThatCannotBeSetUpIsNamedAndStopsTheOthers) {
  options.seed = kOnlyGpu1Breaks;
  EXPECT_THAT(error_of<GpuUnusable>([&] { search_batches({1, 2, 3}); }), HasSubstr("GPU 1: while setting up"));
  EXPECT_FALSE(asked_to(Request::Kind::prepare).contains(3));
}

}  // namespace
}  // namespace convtune
