#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "search/model_strategy.hpp"
#include "search/ranking.hpp"

namespace convtune {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Twenty candidates for each family, on a grid of two parameters, in predicted order:
// 0-19 "fast", 20-39 "near", 40-59 "plain" (from 50 within 48 KiB), 60-79 "far".
std::vector<Candidate> made_up_space() {
  std::vector<Candidate> candidates;
  for (const auto& [family, best_us] : {std::pair("fast", 10), {"near", 13}, {"plain", 30}, {"far", 90}}) {
    for (i64 i = 0; i < 20; ++i) {
      Config config;
      config.set("row", i / 5);
      config.set("column", i % 5);
      candidates.push_back(
          {family, config, best_us + 0.1 * static_cast<double>(i), best_us == 30, i < 10 ? 90000 : 40000});
    }
  }
  return candidates;
}

TEST(ModelStrategy, StartsWithTheBestOfEachTierAndFamilyThenFollowsThePrediction) {
  const std::vector<Candidate> space = made_up_space();
  ModelStrategy strategy(space, {.any = 6, .plain = 2, .portable = 2});
  EXPECT_THAT(strategy.propose({}, 0), ElementsAre(0, 40, 50, 20, 60, 41, 51, 1, 2, 3, 4, 5));
  EXPECT_THAT(strategy.propose({}, 0), IsEmpty());
}

// The predicted times, but for one candidate's.
std::vector<Timing> as_predicted_but(const std::vector<Candidate>& space, const std::vector<size_t>& tried,
                                     Timing odd) {
  std::vector<Timing> timings;
  timings.reserve(tried.size());
  for (const size_t index : tried)
    timings.push_back(index == odd.candidate ? odd : Timing{index, space[index].predicted_us});
  return timings;
}

TEST(ModelStrategy, RefinesWhereTheTimesBeatThePredictionsAsCompilersComeFree) {
  const std::vector<Candidate> space = made_up_space();
  ModelStrategy strategy(space, {.any = 12, .refinements = 3}, {.at_once = 2});
  const std::vector<Timing> timings = as_predicted_but(space, strategy.propose({}, 0), {20, 8.0});
  EXPECT_THAT(strategy.propose(timings, 2), IsEmpty());
  EXPECT_EQ(strategy.still_to_propose(), 3);
  const auto is_near = testing::AllOf(testing::Gt(20), testing::Lt(40));
  EXPECT_THAT(strategy.propose(timings, 0), ElementsAre(is_near, is_near));
  EXPECT_THAT(strategy.propose(timings, 0), ElementsAre(is_near));
  EXPECT_THAT(strategy.propose(timings, 0), IsEmpty());
}

TEST(ModelStrategy, ForAModelsKernelSkipsFarFamiliesAndRefinesOnlyOnceItKnowsTimes) {
  const std::vector<Candidate> space = made_up_space();
  ModelStrategy strategy(space, sparing_quotas(4), {.at_once = 16});
  const std::vector<size_t> first = strategy.propose({}, 0);
  EXPECT_THAT(first, testing::Contains(20));
  EXPECT_THAT(first, testing::Not(testing::Contains(60)));
  EXPECT_THAT(strategy.propose({}, first.size()), IsEmpty());
  EXPECT_EQ(strategy.propose(as_predicted_but(space, first, {20, 8.0}), 0).size(), 4);
}

TEST(ModelStrategy, StopsWhenNothingCanHopeToBeatTheLeader) {
  std::vector<Candidate> space = made_up_space();
  space.erase(space.begin() + 5, space.begin() + 40);
  ModelStrategy strategy(space, {.any = 5, .refinements = 10}, {.roofline_us = 9000});
  EXPECT_THAT(strategy.propose(as_predicted_but(space, strategy.propose({}, 0), {0, 9.0}), 0), IsEmpty());
  EXPECT_EQ(strategy.still_to_propose(), 0);
}

TEST(ModelStrategy, PersistsOnlyWhileTheLeaderIsFarFromTheRoofline) {
  const std::vector<Candidate> space = made_up_space();
  ModelStrategy strategy(space, {.any = 5, .refinements = 1, .persistence = 10}, {.at_once = 3, .roofline_us = 7000});
  std::vector<Timing> timings = as_predicted_but(space, strategy.propose({}, 0), {0, 9.0});
  const std::vector<size_t> refinements = strategy.propose(timings, 0);
  ASSERT_EQ(refinements.size(), 3);
  EXPECT_EQ(strategy.still_to_propose(), 8);
  timings.push_back({refinements[0], 8.0});
  EXPECT_THAT(strategy.propose(timings, 0), IsEmpty());
}

TEST(ModelStrategy, ASpaceSmallerThanItsQuotasIsTakenWhole) {
  std::vector<Candidate> space = made_up_space();
  space.resize(3);
  ModelStrategy strategy(space, measuring_quotas(32));
  EXPECT_THAT(strategy.propose({}, 0), ElementsAre(0, 1, 2));
  EXPECT_THAT(strategy.propose({{1, 1.0}}, 0), IsEmpty());
}

TEST(ExhaustiveStrategy, ProposesEverythingOnceInPredictedOrder) {
  const std::vector<Candidate> space(4);
  const auto strategy = make_strategy("exhaustive", space, {});
  EXPECT_THAT(strategy->propose({}, 0), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(strategy->propose({}, 0), IsEmpty());
}

TEST(ModelStrategy, InheritedWinnersFollowTheBestOfEachTier) {
  const std::vector<Candidate> space = made_up_space();
  ModelStrategy strategy(space, {.any = 1, .inherited = 3}, {.inherited = {77, 0, 13, 14}});
  EXPECT_THAT(strategy.propose({}, 0), ElementsAre(0, 40, 50, 77, 13, 20, 60));
}

// Four parameters of six values. The time is least where all are 4, which the predicted order does not show.
std::vector<Candidate> bowl() {
  std::vector<Candidate> candidates;
  for_each_config(
      parse_parameters(R"({"a": {"_type": "randint", "_value": [0, 6]}, "b": {"_type": "randint", "_value": [0, 6]},
                                       "c": {"_type": "randint", "_value": [0, 6]}, "d": {"_type": "randint", "_value": [0, 6]}})"),
      [&](const Config& config) {
        candidates.push_back({"bowl", config});
      });
  return candidates;
}

double time_in_bowl(const Candidate& candidate) {
  i64 time = 1;
  for (const auto& [name, value] : candidate.config.entries()) time += std::abs(std::get<i64>(value) - 4);
  return static_cast<double>(time);
}

// Everything that the strategy proposes, in order.
std::vector<size_t> play(const std::string& name, const std::vector<Candidate>& space, const StrategyOptions& options,
                         bool trials_end_backwards = false) {
  const auto strategy = make_strategy(name, space, options);
  std::vector<size_t> proposed;
  std::vector<Timing> timings;
  while (strategy->still_to_propose() > 0) {
    for (const size_t candidate : strategy->propose(timings, 0)) {
      proposed.push_back(candidate);
      timings.insert(trials_end_backwards ? timings.begin() : timings.end(),
                     {candidate, time_in_bowl(space[candidate])});
    }
    EXPECT_THAT(strategy->propose(timings, 1), IsEmpty());
  }
  return proposed;
}

TEST(RandomStrategies, FollowTheSeedAloneAndProposeNothingTwice) {
  const std::vector<Candidate> space = made_up_space();
  for (const char* name : {"random", "evolution"}) {
    const std::vector<size_t> all = play(name, space, {.has_budget = true, .seed = 1});
    EXPECT_EQ(all.size(), space.size());
    EXPECT_EQ(std::set(all.begin(), all.end()).size(), space.size());
    EXPECT_EQ(all, play(name, space, {.has_budget = true, .seed = 1}, true));
    EXPECT_NE(all, play(name, space, {.has_budget = true, .seed = 2}));
    EXPECT_EQ(play(name, space, {.topk = 2, .seed = 1}), std::vector(all.begin(), all.begin() + 20));
    for (size_t i = 0; i < kTiers.size(); ++i) EXPECT_EQ(narrowest_tier(space[all[i]]), kTiers[i]);
  }
}

TEST(RandomStrategies, EvolutionFindsTheOptimumThatRandomMisses) {
  const std::vector<Candidate> space = bowl();
  const auto successes_of_ten = [&](const char* name) {
    i64 successes = 0;
    for (std::uint64_t seed = 0; seed < 10; ++seed) {
      for (const size_t index : play(name, space, {.topk = 13, .seed = seed}))
        successes += time_in_bowl(space[index]) == 1 ? 1 : 0;
    }
    return successes;
  };
  EXPECT_GE(successes_of_ten("evolution"), 8);
  EXPECT_LE(successes_of_ten("random"), 3);
}

Trial trial_of(const Measurement& measurement, bool plain = false, i64 shared_bytes = 90000) {
  Trial trial;
  trial.plain = plain;
  trial.shared_bytes = shared_bytes;
  apply(measurement, trial);
  return trial;
}

TEST(Ranking, FinalistsAreNearTheBestOfTheirTier) {
  const std::vector<Trial> trials = {trial_of({.latency_ms = 1.5}),       trial_of({.latency_ms = 1.02}),
                                     trial_of({.latency_ms = 1}),         trial_of({.verdict = Verdict::crash}),
                                     trial_of({.latency_ms = 2}, true),   trial_of({.latency_ms = 3}, true),
                                     trial_of({.latency_ms = 4}, true, 0)};
  EXPECT_THAT(choose_finalists(trials), ElementsAre(1, 2, 4, 6));
}

TEST(Ranking, TotalFailureGivesTheCommonestKindOfReason) {
  std::vector<Trial> trials = {trial_of({Verdict::crash, "the worker died"}),
                               trial_of({Verdict::wrong_result, "wrong values: 3 of 9"}),
                               trial_of({Verdict::wrong_result, "wrong values: 5 of 9"})};
  EXPECT_THAT(total_failure(trials), AllOf(HasSubstr("all 3 candidates failed, 2 of"), HasSubstr("3 of 9")));
  trials.push_back(trial_of({.latency_ms = 1}));
  EXPECT_EQ(total_failure(trials), "");
}

}  // namespace
}  // namespace convtune
