#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <filesystem>
#include <iostream>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "search/candidates.hpp"
#include "search/search.hpp"
#include "search/strategy.hpp"
#include "search/tier.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

// Replays the strategies over exhaustive measurements from an H100, which scripts/record_replay.py wrote. The cost
// models were fitted to the layers in replay/fitted, among others, and to none of those in replay/unseen.
namespace convtune {
namespace {

// Today's space, less the few candidates that were not in it when the layer was measured.
struct Recording {
  std::string name;
  bool unseen = false;
  size_t listed = 0;
  double roofline_us = 0;
  std::vector<Candidate> candidates{};
  std::vector<double> latencies_ms{};

  double best_ms(Tier tier, const std::vector<Timing>& timings) const {
    double best = std::numeric_limits<double>::infinity();
    for (const Timing& timing : timings) {
      if (in_tier(candidates[timing.candidate], tier)) best = std::min(best, timing.latency_ms);
    }
    return best;
  }
};

Recording read_recording(const std::filesystem::path& path) {
  const std::vector<std::string> lines = words(read_file(path), "\n");
  std::map<std::string, double> times_ms;
  std::vector<std::string> heading;
  for (size_t line = 1; line < lines.size(); ++line) {
    const std::vector<std::string> fields = words(lines[line], " ");
    if (fields.at(0) == "=") {
      heading = fields;
      continue;
    }
    const std::vector<std::string> names = split(heading.at(2), ','), values = split(fields.at(0), ',');
    std::string key = heading.at(1);
    for (size_t i = 0; i < names.size(); ++i) key.append(",").append(names[i]).append("=").append(values.at(i));
    times_ms[key] = std::stod(fields.at(1)) / 1e3;
  }
  const Problem problem = Json::parse(lines.at(0));
  const Device device = target_device("h100");
  const std::vector<Candidate> space = list_candidates(problem, device, {});
  Recording recording{path.stem(), path.parent_path().filename() == "unseen", space.size(),
                      roofline_us(problem, device)};
  for (const Candidate& candidate : space) {
    const auto time = times_ms.find(candidate.family + "," + to_string(candidate.config));
    if (time == times_ms.end()) continue;
    recording.candidates.push_back(candidate);
    recording.latencies_ms.push_back(time->second);
  }
  return recording;
}

// As on a machine with 16 cores, where a time arrives only after the next 15 candidates have been chosen.
std::vector<Timing> replay(const Recording& recording, const std::string& name, StrategyOptions options,
                           size_t trials) {
  options.at_once = 16;
  options.roofline_us = recording.roofline_us;
  const auto strategy = make_strategy(name, recording.candidates, options);
  std::vector<Timing> timings;
  std::deque<size_t> pending;
  while (timings.size() < trials) {
    for (const size_t candidate : strategy->propose(timings, pending.size())) pending.push_back(candidate);
    if (pending.empty()) break;
    timings.push_back({pending.front(), recording.latencies_ms[pending.front()]});
    pending.pop_front();
  }
  return timings;
}

// The winners' times over those of the best candidates.
struct Regret {
  double mean = 1;  // geometric
  double worst = 1;
  size_t most_trials = 0;
};

Regret regret_of(const std::vector<Recording>& recordings, const std::string& strategy, size_t trials,
                 Tier tier = Tier::any) {
  const int seeds = strategy == "model" || strategy == "exhaustive" ? 1 : 3;
  Regret regret;
  for (const Recording& recording : recordings) {
    std::vector<Timing> all(recording.candidates.size());
    for (size_t index = 0; index < all.size(); ++index) all[index] = {index, recording.latencies_ms[index]};
    for (int seed = 0; seed < seeds; ++seed) {
      const std::vector<Timing> timings =
          replay(recording, strategy, {.topk = kMeasuringTopk, .seed = static_cast<std::uint64_t>(seed)}, trials);
      const double ratio = recording.best_ms(tier, timings) / recording.best_ms(tier, all);
      regret.mean *= std::pow(ratio, 1.0 / static_cast<double>(seeds * recordings.size()));
      regret.worst = std::max(regret.worst, ratio);
      regret.most_trials = std::max(regret.most_trials, timings.size());
    }
  }
  std::cout << strategy << (tier == Tier::any ? "" : ", plain") << ", " << recordings.size() << " layers, up to "
            << regret.most_trials << " trials: mean " << regret.mean << ", worst " << regret.worst << "\n";
  return regret;
}

class Replay : public testing::Test {
 protected:
  static constexpr size_t kNoBudget = std::numeric_limits<size_t>::max();

  Replay() {
    for (const auto& file : std::filesystem::recursive_directory_iterator(CONVTUNE_SOURCE_DIR "/tests/search/replay")) {
      if (!file.is_regular_file()) continue;
      const Recording& recording = all.emplace_back(read_recording(file));
      EXPECT_GE(recording.candidates.size(), recording.listed * 9 / 10) << "record " << recording.name << " again";
      if (recording.unseen) unseen.push_back(recording);
    }
    EXPECT_GE(unseen.size(), 8);
  }

  std::vector<Recording> all, unseen;
};

TEST_F(Replay, TheModelComesNearTheExhaustiveWinnerEvenOnUnseenLayers) {
  for (const std::vector<Recording>* recordings : {&all, &unseen}) {
    const Regret regret = regret_of(*recordings, "model", kNoBudget);
    EXPECT_LE(regret.mean, 1.02);
    EXPECT_LE(regret.worst, 1.08);
    EXPECT_LE(regret.most_trials, 60);
    EXPECT_LE(regret_of(*recordings, "model", kNoBudget, Tier::plain).mean, 1.03);
  }
  // What an offline search exports, and the C library guesses.
  EXPECT_LE(regret_of(unseen, "model", 1).mean, 1.15);
}

TEST_F(Replay, TheOtherStrategiesNeedMoreTrialsAndGetThere) {
  EXPECT_EQ(regret_of(all, "exhaustive", kNoBudget).worst, 1);
  const double model = regret_of(all, "model", 32).mean;
  EXPECT_LT(model, regret_of(all, "random", 32).mean);
  EXPECT_LT(model, regret_of(all, "evolution", 32).mean);
  const double random = regret_of(all, "random", kNoBudget).mean;
  EXPECT_LE(random, 1.06);
  EXPECT_LT(regret_of(all, "evolution", kNoBudget).mean, random);
}

}  // namespace
}  // namespace convtune
