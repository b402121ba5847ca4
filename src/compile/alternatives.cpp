#include "compile/alternatives.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "compile/wave_time.hpp"
#include "space/recipe.hpp"
#include "support/error.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

constexpr size_t kSizesForEachAim = 2;
constexpr int kMostAlternativesOfAKernel = 3;
// Of the model's time, on average over the sizes. Each alternative costs a compilation and a check.
constexpr double kLeastMeanSaving = 0.0007;
// A tuned kernel beats a guess that is predicted as fast. So, by chance, does the faster of two guesses.
constexpr double kTunedRatio = 0.95, kGuessedRatio = 1.04;
constexpr double kStartingUs = 2;       // the part of a kernel's time that no size changes
constexpr double kShareOfWaves = 0.75;  // in the rest: an emptier wave is somewhat faster

// For each of the sizes.
using Microseconds = std::vector<double>;

// The sizes for which guesses are made: the profile's own, the largest, and some between.
struct Aims {
  Aims(const std::vector<SizeRange>& all_ranges, const std::vector<SizeValues>& all_sizes)
      : ranges(all_ranges), sizes(all_sizes) {
    for (size_t at = 0; at < sizes.size(); ++at) {
      if (at == 0 || (sizes.size() - 1 - at) % kSizesForEachAim == 0)
        formulas[at] = formulas_of(with_typical_values(ranges, sizes[at]));
    }
  }

  const std::vector<SizeRange>& ranges;
  const std::vector<SizeValues>& sizes;
  std::map<size_t, SizeValues> formulas;  // by place among the sizes
};

struct Contender {
  Alternative alternative;
  Microseconds times;
};

// A kernel of the profile, and what might replace it.
struct Contest {
  const Problem* problem = nullptr;
  double steps = 0;
  Microseconds best{};
  std::vector<Contender> contenders{};

  double saving(const Contender& contender, const Microseconds& whole) const {
    double sum = 0;
    for (size_t at = 0; at < best.size(); ++at) sum += std::max(0.0, best[at] - contender.times[at]) / whole[at];
    return steps * sum / real(std::ssize(best));
  }
};

// A cost model would plan the kernel anew for each size. Once built, it keeps its tiles and only takes more or fewer.
Microseconds times_once_built(const Tiles& tiles, double aimed_us, const SizeValues& aim,
                              const std::vector<SizeValues>& sizes, const Microseconds& traffic) {
  const i64 aimed = tiles.count.at(named_sizes(aim));
  const double starting_us = std::min(kStartingUs, aimed_us / 2);
  Microseconds times(sizes.size());
  for (size_t at = 0; at < sizes.size(); ++at) {
    const i64 count = tiles.count.at(named_sizes(sizes[at]));
    const double growth =
        std::lerp(real(count) / real(aimed),
                  real(ceil_div(count, tiles.at_once)) / real(ceil_div(aimed, tiles.at_once)), kShareOfWaves);
    times[at] = starting_us + std::max((aimed_us - starting_us) * growth, traffic[at]);
  }
  return times;
}

// Another family seldom wins at sizes so near, and listing them all would take most of the time.
std::vector<Guess> guesses_of_family(const std::string& family, const Problem& problem,
                                     const std::vector<SizeRange>& ranges, const Results* results,
                                     const Device& device) {
  TrialFilter filter;
  filter.family = family;
  try {
    return varying_guesses(results, problem, ranges, device, filter);
  } catch (const BadInput&) {
    return {};  // none of its configurations suits that size
  }
}

// A kernel in a model may have further parameters.
bool is_configuration_of(const ModelPlan::Kernel& kernel, const Candidate& candidate) {
  const Config config = parse_config(kernel.params);
  return std::ranges::all_of(candidate.config.entries(), [&](const Config::Entry& entry) {
    return std::ranges::count(config.entries(), entry) > 0;
  });
}

void find_contenders(Contest& contest, size_t place, const ModelPlan::Kernel& own, const Aims& aims,
                     const Results* results, const Device& device) {
  const std::vector<SizeValues>& sizes = aims.sizes;
  Microseconds traffic;
  for (const SizeValues& values : sizes)
    traffic.push_back(traffic_us(with_sizes(*contest.problem, values).least_traffic_bytes(), device));
  double own_us = 1e3 * own.predicted_ms.value_or(own.floor_ms);
  for (const auto& [at, formulas] : aims.formulas) {
    const Problem aimed = with_sizes(*contest.problem, formulas);
    for (Guess& guess : guesses_of_family(own.family, aimed, aims.ranges, results, device)) {
      Candidate& candidate = guess.candidate;
      if (at == 0 && own.latency_ms) own_us = std::min(own_us, candidate.predicted_us);
      if (at == 0 && is_configuration_of(own, candidate)) continue;
      LaunchPlan plan;
      for (Kernel& kernel : lower(aimed, device, candidate).kernels) plan.launches.push_back(std::move(kernel.launch));
      Microseconds times = times_once_built(Tiles(plan, device), candidate.predicted_us, sizes[at], sizes, traffic);
      contest.contenders.push_back({{place, aimed, sizes[at], std::move(candidate)}, std::move(times)});
    }
  }
  own_us *= own.latency_ms ? kTunedRatio : kGuessedRatio;
  contest.best = times_once_built(Tiles(own.plan, device), own_us, sizes[0], sizes, traffic);
}

}  // namespace

std::vector<Alternative> promising_alternatives(const LoweredModel& model, const StepKernels& kernels,
                                                const std::vector<SizeValues>& sizes, const Results* results,
                                                const Device& device) {
  std::vector<Contest> contests(kernels.kernels.size());
  for (size_t step = 0; step < model.steps.size(); ++step) {
    contests[kernels.of_step[step]].problem = &model.steps[step].problem;
    ++contests[kernels.of_step[step]].steps;
  }
  const Aims aims(model.traced.graph.ranges(), sizes);
  for_each_in_parallel(contests.size(), [&](size_t place) {
    Contest& contest = contests[place];
    const ModelPlan::Kernel& own = kernels.kernels[place];
    // Maps and reductions have so many small blocks that waves hardly show.
    if (contest.problem->varies() && contest.problem->as<LoopProblem>() == nullptr) {
      find_contenders(contest, place, own, aims, results, device);
    } else {
      contest.best.assign(sizes.size(), 1e3 * own.predicted_ms.value_or(own.floor_ms));
    }
  });
  Microseconds whole(sizes.size());
  for (const Contest& contest : contests) {
    for (size_t at = 0; at < sizes.size(); ++at) whole[at] += contest.steps * contest.best[at];
  }

  std::vector<Alternative> alternatives;
  for (Contest& contest : contests) {
    const auto saving = [&](const Contender& contender) { return contest.saving(contender, whole); };
    for (int count = 0; count < kMostAlternativesOfAKernel; ++count) {
      const auto best = std::ranges::max_element(contest.contenders, {}, saving);
      if (best == contest.contenders.end() || saving(*best) < kLeastMeanSaving) break;
      alternatives.push_back(best->alternative);
      std::ranges::transform(contest.best, best->times, contest.best.begin(), std::ranges::min);
    }
  }
  return alternatives;
}

}  // namespace convtune
