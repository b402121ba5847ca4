#include "compile/runners_up.hpp"

#include <algorithm>

#include "compile/assembly.hpp"
#include "engine/timing.hpp"
#include "search/candidates.hpp"
#include "space/recipe.hpp"
#include "support/hash.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

constexpr double kShortKernelMs = 0.008;
constexpr double kLeastShare = 0.01;  // of the model's time, for all of a kernel's steps
constexpr double kCloseRatio = 1.2;
constexpr size_t kMostRunnersUp = 5;
constexpr double kLeastSaving = 0.002;

struct RunnerUp {
  size_t rival = 0;  // among the model's kernels
  const Problem* problem = nullptr;
  Trial trial;
  std::optional<Benchmark> times{};  // of the model with it, and without
  std::optional<ModelPlan::Kernel> kernel{};

  bool wins() const { return times && times->latency_ms < (1 - kLeastSaving) * times->peer_latency_ms.value_or(0); }
};

std::vector<RunnerUp> runners_up_of(const LoweredModel& model, const StepKernels& kernels, const Results& results,
                                    const Device& device) {
  std::vector<double> shares(kernels.kernels.size());
  std::vector<const Problem*> problems(kernels.kernels.size());
  double total_ms = 0;
  for (size_t step = 0; step < model.steps.size(); ++step) {
    const size_t place = kernels.of_step[step];
    const double ms = kernels.kernels[place].latency_ms.value_or(kernels.kernels[place].floor_ms);
    shares[place] += ms;
    total_ms += ms;
    problems[place] = &model.steps[step].problem;
  }
  std::vector<RunnerUp> found;
  for (size_t place = 0; place < problems.size(); ++place) {
    const std::optional<double> ms = kernels.kernels[place].latency_ms;
    if (!ms || *ms > kShortKernelMs || shares[place] < kLeastShare * total_ms) continue;
    for (Trial& trial : results.runners_up(*problems[place], device, kCloseRatio * *ms, kMostRunnersUp))
      found.push_back({place, problems[place], std::move(trial)});
  }
  return found;
}

// Nothing, unless it is the program that was checked, and needs no memory that its rival lacks.
std::optional<ModelPlan::Kernel> kernel_of(const RunnerUp& runner_up, ModelPlan::Kernel rival,
                                           const KernelSupply& supply) {
  const Device& device = supply.target().device;
  const Trial& trial = runner_up.trial;
  if (!renders_as_stored(*runner_up.problem, device, trial)) return std::nullopt;
  Selected built = compiled({}, render_again(*runner_up.problem, device, trial), device, supply.compiler());
  const LaunchPlan& plan = built.program.plan;
  if (!built.compilation.ok() || plan.workspace_bytes.at(plan.batch) > 0 ||
      !std::ranges::includes(buffers_used(rival.plan), buffers_used(plan)))
    return std::nullopt;
  rival.family = trial.family;
  rival.params = to_string(trial.config);
  rival.source = std::move(built.program.source);
  rival.image = std::move(built.compilation.image);
  rival.plan = plan;
  rival.latency_ms = trial.latency_ms;
  rival.predicted_ms = predicted_ms(*runner_up.problem, device, {trial.family, trial.config});
  return rival;
}

// Each is timed against the best choice so far.
void time_in_model(const LoweredModel& model, const StepKernels& kernels, std::vector<RunnerUp>& runners_up,
                   const BuildTarget& target, const std::string& peer) {
  ModelPlan plan = assemble(model, kernels.kernels, kernels.of_step, pack_weights(model), target.device).plan;
  for (const RunnerUp& runner_up : runners_up) plan.kernels.push_back(*runner_up.kernel);
  Engine engine(plan, *target.gpu);
  KernelSwaps swaps(engine);
  std::vector<size_t> best = kernels.of_step;
  for (size_t index = 0; index < runners_up.size(); ++index) {
    RunnerUp& runner_up = runners_up[index];
    std::vector<size_t> changed = best;
    for (size_t step = 0; step < changed.size(); ++step) {
      if (kernels.of_step[step] == runner_up.rival) changed[step] = kernels.kernels.size() + index;
    }
    const auto [with_ms, without_ms] = swaps.time_in_turn(changed, best);
    runner_up.times = {with_ms, peer, without_ms};
    if (runner_up.wins()) best = std::move(changed);
  }
}

}  // namespace

void take_faster_runners_up(const LoweredModel& model, StepKernels& kernels, KernelSupply& supply,
                            const CompileOptions& options) {
  const Results* results = supply.results();
  if (results == nullptr || model.steps.size() < 2 || !model.traced.graph.ranges().empty()) return;
  const Device& device = supply.target().device;
  std::string keys;
  for (const LoweredModel::Step& step : model.steps) keys += canonical_key(step.problem) + '\n';
  const std::string peer = std::string(kInModelPeer) + hash_hex(keys);

  std::vector<RunnerUp> runners_up = runners_up_of(model, kernels, *results, device);
  for (RunnerUp& runner_up : runners_up) runner_up.times = results->latest_benchmark(runner_up.trial.id, peer);
  const bool is_known = std::ranges::any_of(runners_up, [](const RunnerUp& each) { return each.times.has_value(); });
  const bool measures = supply.measures() && !options.search.time_limit_s && (!is_known || options.search.retune);
  for_each_in_parallel(runners_up.size(), [&](size_t index) {
    RunnerUp& runner_up = runners_up[index];
    if (measures || runner_up.wins()) runner_up.kernel = kernel_of(runner_up, kernels.kernels[runner_up.rival], supply);
  });
  std::erase_if(runners_up, [](const RunnerUp& runner_up) { return !runner_up.kernel; });

  if (measures && !runners_up.empty()) {
    time_in_model(model, kernels, runners_up, supply.target(), peer);
    Database database(options.database, Database::Access::update);
    for (const RunnerUp& runner_up : runners_up) database.record_benchmark(runner_up.trial.id, *runner_up.times);
  }
  for (RunnerUp& runner_up : runners_up) {
    if (runner_up.wins()) kernels.kernels[runner_up.rival] = std::move(*runner_up.kernel);
  }
}

}  // namespace convtune
