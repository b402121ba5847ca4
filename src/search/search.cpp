#include "search/search.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "search/pipeline.hpp"
#include "search/ranking.hpp"

namespace convtune {
namespace {

constexpr int kMostDefaultJobs = 32;  // about one round of a default search

int job_count(int asked) { return asked > 0 ? asked : std::min(usable_cores(), kMostDefaultJobs); }

// Every family is named, since the largest count is often that of one that the user never had in mind.
std::string commonest_reasons(std::vector<Rejection> rejections) {
  std::stable_sort(rejections.begin(), rejections.end(),
                   [](const Rejection& a, const Rejection& b) { return a.count > b.count; });
  std::set<std::string> seen;
  std::map<std::string, std::vector<std::string>> families_by_reason;
  for (const Rejection& rejection : rejections) {
    if (seen.insert(rejection.family).second) families_by_reason[rejection.reason].push_back(rejection.family);
  }
  std::string text;
  for (const auto& [reason, families] : families_by_reason) {
    text += fmt::format("{}{}: {}", text.empty() ? "" : "; ", fmt::join(families, ", "), reason);
  }
  return text;
}

}  // namespace

std::vector<Candidate> list_candidates(const Problem& problem, const Device& device, const SpaceOptions& options) {
  Space space = list_space(problem, device, options);
  if (!space.candidates.empty()) return std::move(space.candidates);
  throw BadInput(
      fmt::format("no configuration fits {} on {} ({})\nWiden the search; `convtune space` gives every reason.",
                  to_flags(problem), device.name, commonest_reasons(std::move(space.rejections))));
}

void require_fit(const Problem& problem, const Device& device) {
  if (problem.tensor_bytes() <= device.memory_bytes) return;
  const auto gibibytes = [](i64 bytes) { return std::ldexp(static_cast<double>(bytes), -30); };
  throw BadInput(fmt::format("the tensors of {} take {:.1f} GiB, and {} has {:.1f} GiB; use a smaller batch or image",
                             to_flags(problem), gibibytes(problem.tensor_bytes()), device.name,
                             gibibytes(device.memory_bytes)));
}

struct Search::State {
  State(std::vector<Problem> all_problems, SearchOptions all_options)
      : problems(std::move(all_problems)),
        options(std::move(all_options)),
        compilers(options.executable, job_count(options.jobs), CompilePool::kTimeLimit, options.cache) {}

  i64 topk() const { return options.topk.value_or(profiler ? kMeasuringTopk : kOfflineTopk); }
  void choose_device();
  void prepare_gpu(size_t index);
  Budget budget_for(size_t index, const std::vector<SearchResult>& finished) const;
  SearchResult tune(size_t index, const Budget& budget, Database& database, SearchObserver& observer);

  Clock::time_point began = Clock::now();
  std::vector<Problem> problems;
  SearchOptions options;
  CompilePool compilers;
  std::optional<RemoteProfiler> profiler;
  Device device;
  std::string offline_reason;
  std::vector<std::vector<Candidate>> candidates;  // for each problem
  std::vector<std::unique_ptr<Strategy>> strategies;
};

void Search::State::choose_device() {
  offline_reason = "--offline was given";
  if (!options.offline) {
    const Gpus gpus = profiler.emplace(options.executable, options.interrupted).find_gpus();
    offline_reason = gpus.absence;
    if (offline_reason.empty() || options.device) device = choose_gpu(gpus, options.device);
  }
  if (!offline_reason.empty()) {
    profiler.reset();
    device = target_device(options.target);
  }
  if (options.arch != 0) device = as_older_arch(device, options.arch);
}

void Search::State::prepare_gpu(size_t index) {
  if (profiler) profiler->prepare({problems[index], device, options.device.value_or(0), options.seed});
}

Budget Search::State::budget_for(size_t index, const std::vector<SearchResult>& finished) const {
  const auto problems_left = static_cast<i64>(problems.size() - index);
  Budget budget;
  if (options.trials) {
    i64 trials_left = *options.trials;
    for (const SearchResult& result : finished) trials_left -= static_cast<i64>(result.trials.size());
    budget.trials = std::max<i64>(1, trials_left / problems_left);
  }
  if (options.time_limit_s) budget.time = (Seconds(*options.time_limit_s) - (Clock::now() - began)) / problems_left;
  return budget;
}

SearchResult Search::State::tune(size_t index, const Budget& budget, Database& database, SearchObserver& observer) {
  const Clock::time_point start = index == 0 ? began : Clock::now();
  SearchResult result{
      .problem = problems[index], .space_size = static_cast<i64>(candidates[index].size()), .trials = {}};
  observer.problem_started(index, result.space_size);

  SearchRecord record;
  record.problem = result.problem;
  record.device = device;
  record.compiler = compiler_version();
  record.regime = kTimingRegime;
  record.options = fmt::format("strategy {}, topk {}, seed {}", options.strategy, topk(), options.seed);
  const i64 search = database.begin_search(record);

  const Workshop workshop{device, compilers, profiler ? &*profiler : nullptr, database, observer, options.interrupted};
  Pipeline pipeline(workshop, search, result.problem, candidates[index]);
  try {
    pipeline.run(*strategies[index], budget);
    if (index + 1 < problems.size()) prepare_gpu(index + 1);
    database.finish_search(search);
  } catch (const Interrupted&) {
    result.interrupted = true;
  }
  result.trials = pipeline.stored_trials();
  sort_best_first(result.trials);
  result.seconds = Seconds(Clock::now() - start).count();
  observer.problem_finished(index, result);
  return result;
}

Search::Search(std::vector<Problem> problems, SearchOptions options)
    : state_(std::make_unique<State>(std::move(problems), std::move(options))) {
  State& state = *state_;
  state.choose_device();
  for (const Problem& problem : state.problems) require_fit(problem, state.device);
  if (!state.problems.empty()) state.prepare_gpu(0);
  for (const Problem& problem : state.problems) {
    state.candidates.push_back(list_candidates(problem, state.device, state.options.space));
  }
  for (const std::vector<Candidate>& candidates : state.candidates) {
    state.strategies.push_back(
        make_strategy(state.options.strategy, candidates, state.topk(), state.profiler.has_value()));
  }
}

Search::~Search() = default;

const Device& Search::device() const { return state_->device; }

const std::string& Search::offline_reason() const { return state_->offline_reason; }

std::vector<SearchResult> Search::run(Database& database, SearchObserver& observer) {
  std::vector<SearchResult> results;
  for (size_t index = 0; index < state_->problems.size(); ++index) {
    results.push_back(state_->tune(index, state_->budget_for(index, results), database, observer));
    if (results.back().interrupted) return results;
  }
  for (const SearchResult& result : results) {
    const std::string failure = total_failure(result.trials);
    if (!failure.empty()) throw Error(fmt::format("{}: {}", to_flags(result.problem), failure));
  }
  return results;
}

}  // namespace convtune
