#include "compile/fusion_choice.hpp"

#include <algorithm>
#include <numeric>

#include "compile/assembly.hpp"
#include "compile/regions.hpp"
#include "engine/timing.hpp"
#include "search/candidates.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

// A fusion that is predicted this much slower is not worth tuning.
constexpr double kHopelessRatio = 1.1;
// Guessed kernels are seldom further than this from tuned ones. A fusion that beats them by more needs no closer look.
constexpr double kGuessRatio = 1.15;
// Nor is one where so little of the whole model's time could be gained.
constexpr double kLeastGain = 0.003;
constexpr Seconds kTimingTime{0.3};

// The rules are decided in two rounds, since a kernel may gain by one of its fusions and lose by another.
enum class Round : std::uint8_t { of_chains, of_the_rest };

Round round_of(FusionRule rule) {
  return rule == FusionRule::chain || rule == FusionRule::prologue ? Round::of_chains : Round::of_the_rest;
}

double total_of(const std::vector<size_t>& steps, const std::vector<double>& times) {
  double total = 0;
  for (const size_t step : steps) total += times[step];
  return total;
}

class FusionChooser {
 public:
  FusionChooser(const Graph& graph, const Precision& precision, const CompileOptions& options, KernelSupply& supply,
                CompileObserver& observer)
      : graph_(graph), precision_(precision), options_(options), supply_(supply), observer_(observer) {
    policy_.side_by_side = device().has_dependent_launch();
    policy_.can_run = [this](const ChainProblem& chain) {
      const auto [entry, is_new] = runnable_.try_emplace(canonical_key(chain));
      if (is_new) entry->second = has_configuration(chain, device());
      return entry->second;
    };
  }

  LoweredModel run() {
    model_ = lower_model(graph_, precision_, policy_);
    for (const Round round : {Round::of_chains, Round::of_the_rest}) {
      if (compare(round)) decline_by_prediction(kHopelessRatio);
    }
    supply_.share_effort_as_in(model_);
    if (supply_.measures()) supply_.tune(model_);
    for (const Round round : {Round::of_chains, Round::of_the_rest}) {
      if (!compare(round)) continue;
      if (supply_.measures()) supply_.tune(model_);
      decline_by_stored_times();
      supply_.measures() ? decline_by_timing() : decline_by_prediction(1);
    }
    supply_.tune(model_);
    return std::move(model_);
  }

 private:
  const Device& device() const { return supply_.target().device; }

  // Lowers the model without the round's fusions. False if it has none.
  bool compare(Round round) {
    FusionPolicy without = policy_;
    for (const MadeFusion& fusion : model_.fusions) {
      if (round_of(fusion.site.first) == round) without.declined.insert(fusion.site);
    }
    if (without.declined.size() == policy_.declined.size()) return false;
    unfused_ = lower_model(graph_, precision_, without);
    regions_ = differing_regions(model_, unfused_);
    declined_before_ = policy_.declined.size();
    return true;
  }

  void decline(const FusedRegion& region) { policy_.declined.insert(region.sites.begin(), region.sites.end()); }

  void finish_round() {
    if (policy_.declined.size() > declined_before_) model_ = lower_model(graph_, precision_, policy_);
  }

  // For each step of the regions, in microseconds.
  std::vector<double> predicted_times(const LoweredModel& model, std::vector<size_t> FusedRegion::*steps) {
    std::vector<std::pair<const Problem*, double*>> unknown;
    for (const FusedRegion& region : regions_) {
      for (const size_t step : region.*steps) {
        const auto [entry, is_new] = predictions_.try_emplace(canonical_key(model.steps[step].problem));
        if (is_new) unknown.emplace_back(&model.steps[step].problem, &entry->second);
      }
    }
    for_each_in_parallel(unknown.size(), [&](size_t i) {
      *unknown[i].second = list_candidates(*unknown[i].first, device(), {}).front().predicted_us;
    });
    std::vector<double> times(model.steps.size());
    for (const FusedRegion& region : regions_) {
      for (const size_t step : region.*steps) times[step] = predictions_.at(canonical_key(model.steps[step].problem));
    }
    return times;
  }

  void decline_by_prediction(double ratio) {
    const std::vector<double> fused = predicted_times(model_, &FusedRegion::fused_steps);
    const std::vector<double> unfused = predicted_times(unfused_, &FusedRegion::unfused_steps);
    for (const FusedRegion& region : regions_) {
      if (total_of(region.fused_steps, fused) > ratio * total_of(region.unfused_steps, unfused)) decline(region);
    }
    finish_round();
  }

  // A region's times are stored with the winner of its first fused problem, and so last as long as that kernel wins.
  std::optional<i64> trial_of(const FusedRegion& region) {
    const Results* results = supply_.results();
    const Problem tuned = fixed_problem(model_.steps[region.fused_steps[0]].problem, typical_sizes(graph_));
    const auto winners = results != nullptr ? results->winners(tuned, device()) : std::vector<TrialProgram>();
    return winners.empty() ? std::nullopt : std::optional(winners[0].trial.id);
  }

  static std::string peer_of(const FusedRegion& region) { return std::string(kUnfusedPeer) + region.key; }

  // Leaves the regions that have none.
  void decline_by_stored_times() {
    if (options_.search.retune) return;
    std::erase_if(regions_, [&](const FusedRegion& region) {
      const std::optional<i64> trial = trial_of(region);
      const std::optional<Benchmark> times =
          trial ? supply_.results()->latest_benchmark(*trial, peer_of(region)) : std::nullopt;
      if (times && times->latency_ms > times->peer_latency_ms) decline(region);
      return times.has_value();
    });
  }

  std::vector<double> measured_times(const LoweredModel& model, const std::vector<ModelPlan::Weight>& weights) {
    StepKernels kernels = supply_.kernels_for(model, KernelSupply::Use::timing);
    ModelPlan plan = assemble(model, std::move(kernels.kernels), kernels.of_step, weights, device()).plan;
    return time_steps(Engine(plan, *supply_.target().gpu), kTimingTime);
  }

  // The unfused kernels start as guesses, and are tuned only where those come near the fused ones.
  void decline_by_timing() {
    if (regions_.empty()) return finish_round();
    observer_.stage_started("timing fused and unfused kernels");
    const std::vector<double> fused = measured_times(model_, pack_weights(model_));
    const std::vector<ModelPlan::Weight> weights = pack_weights(unfused_);
    std::vector<double> unfused = measured_times(unfused_, weights);
    std::vector<size_t> contenders;
    for (const FusedRegion& region : regions_) {
      const double hope = total_of(region.unfused_steps, unfused) / kGuessRatio;
      if (total_of(region.fused_steps, fused) - hope < kLeastGain * std::reduce(fused.begin(), fused.end())) continue;
      contenders.insert(contenders.end(), region.unfused_steps.begin(), region.unfused_steps.end());
    }
    if (supply_.tune(unfused_, contenders)) unfused = measured_times(unfused_, weights);

    for (const FusedRegion& region : regions_) {
      const Benchmark times{total_of(region.fused_steps, fused), peer_of(region),
                            total_of(region.unfused_steps, unfused)};
      if (times.latency_ms > times.peer_latency_ms) decline(region);
      if (const std::optional<i64> trial = trial_of(region))
        Database(options_.database, Database::Access::update).record_benchmark(*trial, times);
    }
    finish_round();
  }

  const Graph& graph_;
  const Precision& precision_;
  const CompileOptions& options_;
  KernelSupply& supply_;
  CompileObserver& observer_;
  FusionPolicy policy_;
  std::map<std::string, bool> runnable_;       // by key
  std::map<std::string, double> predictions_;  // by key
  LoweredModel model_;
  // Of the current round.
  LoweredModel unfused_;
  std::vector<FusedRegion> regions_;
  size_t declined_before_ = 0;
};

}  // namespace

LoweredModel lower_with_best_fusions(const Graph& graph, const Precision& precision, const CompileOptions& options,
                                     KernelSupply& supply, CompileObserver& observer) {
  return FusionChooser(graph, precision, options, supply, observer).run();
}

}  // namespace convtune
