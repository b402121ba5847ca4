#include "compile/kernel_supply.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "profiler/check_kernels.hpp"
#include "profiler/program_checker.hpp"
#include "search/budgets.hpp"
#include "space/recipe.hpp"
#include "support/error.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

// A thread that selects a kernel mostly waits, for a compiler or for the GPU.
constexpr size_t kThreadsForEachCompiler = 2;

}  // namespace

ModelPlan::Kernel planned_kernel(Selected selected, const Problem& problem, const Problem& tuned,
                                 const Device& device) {
  const Config parameters = parse_config(selected.choice.params);
  return {
      .family = parameters.word(kFamilyParameter),
      .params = to_string(without_family(parameters)),
      .problem = to_flags(tuned),
      .source = std::move(selected.program.source),
      .image = std::move(selected.compilation.image),
      .plan = std::move(selected.program.plan),
      .latency_ms = selected.choice.guess ? std::nullopt : std::optional(selected.choice.latency_ms),
      .floor_ms = roofline_us(tuned, device) / 1e3,
      .predicted_ms = predicted_ms(problem, device, {parameters.word(kFamilyParameter), without_family(parameters)})};
}

KernelSupply::KernelSupply(const CompileOptions& options, BuildTarget target, size_t graph_nodes,
                           CompileObserver& observer)
    : options_(options), target_(std::move(target)), observer_(observer) {
  const SearchOptions& search = options.search;
  const int jobs = std::min(job_count(search.jobs), 1 + static_cast<int>(graph_nodes / 4));
  pool_ = std::make_unique<CompilePool>(search.executable, jobs, CompilePool::kTimeLimit, search.cache);
  if (target_.gpu) context_.emplace(*target_.gpu);
}

Compiler KernelSupply::compiler() const {
  return [this](const std::string& source, const CompileTarget& target) { return pool_->compile(source, target); };
}

size_t KernelSupply::threads() const { return kThreadsForEachCompiler * pool_->jobs(); }

void KernelSupply::share_effort_as_in(const LoweredModel& model) {
  model_us_ = 0;
  for (const LoweredModel::Step& step : model.steps) model_us_ += estimated_us(step.problem);
}

void KernelSupply::tune(const LoweredModel& model) {
  std::vector<size_t> steps(model.steps.size());
  std::iota(steps.begin(), steps.end(), 0);
  tune(model, steps);
}

bool KernelSupply::tune(const LoweredModel& model, const std::vector<size_t>& steps) {
  // A time limit is spent on the first lowering. What only a later one has is guessed.
  if (!tunes() || (options_.search.time_limit_s && !tuned_.empty())) return false;
  std::map<std::string, i64> counts;
  const SizeValues sizes = typical_sizes(model.traced.graph);
  for (const LoweredModel::Step& step : model.steps) ++counts[canonical_key(fixed_problem(step.problem, sizes))];
  SearchOptions options = options_.search;
  std::vector<Problem> problems;
  for (const size_t step : steps) {
    Problem problem = fixed_problem(model.steps[step].problem, sizes);
    const std::string key = canonical_key(problem);
    if (!tuned_.emplace(key, counts.at(key)).second) continue;
    problems.push_back(std::move(problem));
    options.counts.push_back(counts.at(key));
    selected_.erase(key);
  }
  if (problems.empty()) return false;

  if (target_.gpu && is_exclusive(*target_.gpu)) context_.reset();  // or the search's worker could not use the GPU
  results_.reset();
  options.history = options_.database;
  options.idle_processes += context_ ? 1 : 0;
  options.whole_us = effort_ == Effort::little ? HUGE_VAL : model_us_;
  // An engine has a launcher, so trials of kernels that need none would be wasted.
  if (target_.device.has_dependent_launch() && options.space.dependent_launch)
    options.space.pinned.set("dependent_launch", 1);
  observer_.tuning_started(problems);
  bool interrupted = false;
  {
    Search search(problems, std::move(options));
    Database database(options_.database, Database::Access::create);
    interrupted = std::ranges::any_of(search.run(database, observer_), &SearchResult::interrupted);
  }
  if (interrupted) {
    throw Error(fmt::format("interrupted. The trials so far are in '{}'.\nTo resume, run the same command again.",
                            options_.database.string()),
                ExitCode::interrupted);
  }
  observer_.stage_started("loading the kernels");
  if (target_.gpu && !context_) context_.emplace(*target_.gpu);
  return true;
}

const Results* KernelSupply::results() {
  const std::lock_guard lock(mutex_);
  if (std::error_code absent; !results_ && std::filesystem::exists(options_.database, absent))
    results_.emplace(options_.database);
  return results_ ? &*results_ : nullptr;
}

// A stored winner of fixed sizes seldom does.
bool KernelSupply::needs_check(const Problem& problem, const Results* stored) const {
  return problem.varies() || stored == nullptr || stored->winners(problem, target_.device).empty();
}

void KernelSupply::prepare_check(const Problem& fixed) const {
  pool_->compile_ahead(checker_source(fixed), check_kernels_target(target_.device));
}

void KernelSupply::prepare_checks(const LoweredModel& model) {
  if (!target_.gpu) return;
  const SizeValues sizes = typical_sizes(model.traced.graph);
  for (const LoweredModel::Step& step : model.steps) {
    if (needs_check(step.problem, results())) prepare_check(fixed_problem(step.problem, sizes));
  }
}

ProgramCheck KernelSupply::check_for(const Problem& problem, const LoweredModel& model) const {
  if (!target_.gpu) return {};
  if (!problem.varies())
    return first_use_check(problem, {*target_.gpu, target_.device}, Definition::product, compiler());
  const SizeValues values = typical_sizes(model.traced.graph);
  return check_at_sizes(check_for(with_sizes(problem, values), model), values);
}

ModelPlan::Kernel KernelSupply::select(const Problem& problem, const LoweredModel& model, const Results* stored,
                                       Use use) const {
  const Device& device = target_.device;
  const Graph& graph = model.traced.graph;
  const Problem tuned = fixed_problem(problem, typical_sizes(graph));
  const ProgramCheck check = use == Use::timing ? ProgramCheck() : check_for(problem, model);
  if (check && needs_check(problem, stored)) prepare_check(tuned);
  Selected selected = problem.varies()
                          ? select_varying_kernel(stored, problem, graph.ranges(), tuned, device, check, compiler())
                          : select_kernel(stored, problem, device, check, {}, {}, compiler());
  return planned_kernel(std::move(selected), problem, tuned, device);
}

StepKernels KernelSupply::kernels_for(const LoweredModel& model, Use use) {
  StepKernels found;
  const SizeValues sizes = typical_sizes(model.traced.graph);
  std::map<std::string, size_t> places;
  std::vector<const Problem*> problems;
  std::vector<Selection*> kept;
  for (const LoweredModel::Step& step : model.steps) {
    const auto [entry, is_new] = places.emplace(canonical_key(step.problem), problems.size());
    found.of_step.push_back(entry->second);
    if (!is_new) continue;
    problems.push_back(&step.problem);
    const std::string fixed_key = canonical_key(fixed_problem(step.problem, sizes));
    const std::lock_guard lock(mutex_);
    kept.push_back(&selected_[fixed_key][{entry->first, use}]);
  }
  found.kernels.resize(problems.size());
  const Results* stored = results();
  for_each_in_parallel(
      problems.size(),
      [&](size_t index) {
        auto& [selecting, kernel] = *kept[index];
        const std::lock_guard lock(selecting);
        if (!kernel) kernel = select(*problems[index], model, stored, use);
        found.kernels[index] = *kernel;
      },
      threads());
  return found;
}

}  // namespace convtune
