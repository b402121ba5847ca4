#include "search/search.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "profiler/check/test_data.hpp"
#include "profiler/check_kernels.hpp"
#include "search/budgets.hpp"
#include "search/crews.hpp"
#include "search/history.hpp"
#include "search/old_leaders.hpp"
#include "search/ordered_news.hpp"
#include "search/pipeline.hpp"
#include "search/ranking.hpp"
#include "search/shipped.hpp"
#include "search/warm_start.hpp"

namespace convtune {
namespace {

constexpr int kMostDefaultJobs = 32;  // about one round of a default search
// With fewer compilers for a GPU, one problem keeps them busy.
constexpr int kJobsForTwoProblems = 8;
// A worker holds several copies of the tensors, and a reference. Of tensors within this part of the memory, two fit.
constexpr i64 kSmallShare = 64;

int job_count(int asked, size_t crews = 1) {
  return asked > 0 ? asked : std::min({usable_cores(), kMostDefaultJobs * static_cast<int>(crews), kMostJobs});
}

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

std::optional<Database> open_history(const SearchOptions& options) {
  if (options.history.empty() || options.retune || options.offline) return std::nullopt;
  try {
    return Database(options.history, Database::Access::read);
  } catch (const BadInput&) {  // it is absent, or opening it to write will say what is wrong
    return std::nullopt;
  }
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
      : problems(std::move(all_problems)), options(std::move(all_options)), stored_winners(problems.size()) {
    options.old_leaders.resize(problems.size());
  }

  template <class Action>
  auto locked(const Action& action) {
    const std::lock_guard lock(mutex);
    return action();
  }

  bool measures() const { return !crews.gpus().empty(); }
  i64 topk() const { return options.topk_or_default(measures()); }
  bool is_finished(size_t index) const { return !stored_winners[index].empty(); }
  size_t next_unfinished(size_t index) const;
  SearchRecord record_of(size_t index, bool measuring) const;
  void start_compilers();
  void choose_device();
  // Has each crew prepare for the problem that it will claim first.
  void form_crews();
  void prepare_gpus(size_t crew, size_t index);
  // The places of those shipped winners that are valid and allowed.
  std::vector<size_t> admit_shipped(size_t index);
  // Those of the old leaders, then of the shipped winners.
  std::vector<size_t> first_places(size_t index);
  void list_spaces();
  void admit_old_leaders();
  void make_strategies(const Database& database);
  // The first unfinished problem that no crew has, or problems.size(). Finished ones before it are reported.
  size_t claim(SearchObserver& observer);
  // Has spare compilers start on the problem that will be claimed next.
  void compile_ahead();
  // Returns the problem that the crew takes next, or problems.size().
  size_t tune(size_t crew, size_t index, Database& database, SearchObserver& observer);

  Clock::time_point began = Clock::now();
  std::vector<Problem> problems;
  SearchOptions options;
  std::vector<std::vector<Trial>> stored_winners;  // for each problem; empty unless its search finished before
  std::mutex mutex;                                // for the next three, and the strategies of unclaimed problems
  Budgets budgets{problems, options};
  size_t unclaimed = 0;
  size_t compiled_ahead = 0;  // the latest problem that compile_ahead took
  std::optional<CompilePool> compilers;
  Crews crews{options.executable, options.interrupted};
  Device device;
  std::string offline_reason;
  std::vector<std::vector<Candidate>> candidates;  // for each problem
  std::vector<std::unique_ptr<Strategy>> strategies;
  std::vector<std::string> shipped_origins = std::vector<std::string>(problems.size());
  std::vector<std::vector<size_t>> old_places = std::vector<std::vector<size_t>>(problems.size());
};

size_t Search::State::next_unfinished(size_t index) const {
  while (index < problems.size() && is_finished(index)) ++index;
  return index;
}

SearchRecord Search::State::record_of(size_t index, bool measuring) const {
  return {problems[index], device, compiler_version(), options.regime,
          effective_options(options, budgets.share_of_all(index), measuring, options.old_leaders[index])};
}

void Search::State::start_compilers() {
  if (!compilers)
    compilers.emplace(options.executable, job_count(options.jobs), CompilePool::kTimeLimit, options.cache);
}

void Search::State::choose_device() {
  offline_reason = "--offline was given";
  const std::optional<Device> found = options.offline ? std::nullopt : crews.find_gpus(options.gpus, offline_reason);
  device = found ? *found : target_device(options.target);
  if (options.arch != 0) device = as_older_arch(device, options.arch);
}

void Search::State::form_crews() {
  const i64 gpus = std::ssize(crews.gpus());
  const auto is_small = [&](const Problem& problem) {
    return problem.tensor_bytes() <= device.memory_bytes / kSmallShare;
  };
  crews.form(std::ranges::count_if(stored_winners, &std::vector<Trial>::empty),
             job_count(options.jobs, gpus) >= kJobsForTwoProblems * gpus && std::ranges::all_of(problems, is_small));
  budgets.run_side_by_side(crews.size());
  if (compilers) compilers->grow_to(job_count(options.jobs, crews.size()));
  for (size_t crew = 0, index = next_unfinished(0); crew < crews.size(); ++crew, index = next_unfinished(index + 1))
    prepare_gpus(crew, index);
}

void Search::State::prepare_gpus(size_t crew, size_t index) {
  if (index >= problems.size()) return;
  crews.prepare(crew, {.problem = problems[index],
                       .device = device,
                       .seed = options.seed,
                       .regime = options.regime,
                       .idle_processes = options.idle_processes});
}

std::vector<size_t> Search::State::admit_shipped(size_t index) {
  if (options.no_shipped || options.strategy != "model") return {};
  const Shipped shipped = shipped_for(problems[index], device);
  std::vector<size_t> places = inherit(shipped.winners, problems[index], device, options.space, candidates[index]);
  if (!places.empty()) shipped_origins[index] = shipped.origin;
  return places;
}

std::vector<size_t> Search::State::first_places(size_t index) {
  std::vector<size_t> places = old_places[index];
  for (const size_t place : admit_shipped(index)) {
    if (std::ranges::count(places, place) == 0) places.push_back(place);
  }
  // Among unmeasured trials, the first in the order of the candidates wins.
  return measures() ? places : promote(places, candidates[index]);
}

void Search::State::list_spaces() {
  candidates.resize(problems.size());
  std::atomic<size_t> next = 0;
  const auto list = [&] {
    for (size_t index = next++; index < problems.size(); index = next++) {
      if (!is_finished(index)) candidates[index] = list_candidates(problems[index], device, options.space);
    }
  };
  std::vector<std::future<void>> threads(std::min<size_t>(job_count(options.jobs), problems.size()));
  for (std::future<void>& thread : threads) thread = std::async(std::launch::async, list);
  for (std::future<void>& thread : threads) thread.get();
}

void Search::State::admit_old_leaders() {
  std::string refusal;
  for (size_t index = 0; index < problems.size(); ++index) {
    if (is_finished(index)) continue;
    Admission admission = admit_leaders(options.old_leaders[index], options.topk_or_default(true), problems[index],
                                        device, options.space, candidates[index]);
    old_places[index] = std::move(admission.places);
    if (refusal.empty()) refusal = std::move(admission.refusal);
  }
  for (size_t index = 0; index < problems.size(); ++index) {
    if (is_finished(index) || !old_places[index].empty()) return;
  }
  if (!refusal.empty()) throw BadInput("--from holds no configuration that can be tried. Of its best: " + refusal);
}

// All before any is tuned, so that a problem's result does not depend on its place in the workload.
void Search::State::make_strategies(const Database& database) {
  const bool inherits = measures() && compilers && options.strategy == "model";
  const std::vector<Subject> stored = inherits ? database.subjects() : std::vector<Subject>();
  strategies.resize(problems.size());
  for (size_t index = 0; index < problems.size(); ++index) {
    if (is_finished(index)) continue;
    const std::vector<Trial> winners =
        similar_winners(database, stored, problems[index], device, options.regime, options.space.dynamic_batch);
    const std::vector<size_t> shipped = first_places(index);
    strategies[index] =
        make_strategy(options.strategy, candidates[index],
                      {.topk = topk(),
                       .measuring = measures(),
                       .has_budget = options.trials || options.time_limit_s,
                       .seed = options.seed,
                       .at_once = compilers->jobs(),
                       .roofline_us = roofline_us(problems[index], device),
                       .inherited = inherit(winners, problems[index], device, options.space, candidates[index]),
                       .shipped = shipped});
  }
}

size_t Search::State::claim(SearchObserver& observer) {
  const std::lock_guard lock(mutex);
  for (; unclaimed < problems.size(); ++unclaimed) {
    if (!is_finished(unclaimed)) return unclaimed++;
    budgets.finish(unclaimed, budgets.trials_of(unclaimed).value_or(0));
    observer.problem_finished(
        unclaimed, {.problem = problems[unclaimed], .trials = stored_winners[unclaimed], .finished_before = true});
  }
  return problems.size();
}

void Search::State::compile_ahead() {
  std::unique_lock lock(mutex);
  const size_t index = next_unfinished(unclaimed);
  if (index == problems.size() || std::exchange(compiled_ahead, index) == index) return;
  std::vector<size_t> foreseen = strategies[index]->foreseen();
  foreseen.resize(std::min(foreseen.size(), budgets.trials_of(index).value_or(foreseen.size())));
  lock.unlock();
  if (measures()) compilers->compile_ahead(check_kernels_source(problems[index]), check_kernels_target(device));
  for (const size_t candidate : foreseen) {
    compilers->compile_ahead(render_program(problems[index], device, candidates[index][candidate]).source,
                             compile_target(device));
  }
}

size_t Search::State::tune(size_t crew, size_t index, Database& database, SearchObserver& observer) {
  const Clock::time_point start = index < crews.size() ? began : Clock::now();
  SearchResult result{.problem = problems[index],
                      .space_size = std::ssize(candidates[index]),
                      .trials = {},
                      .shipped_origin = shipped_origins[index],
                      .old_leaders = std::ssize(old_places[index])};
  observer.problem_started(index, result.space_size);

  const SearchRecord record = locked([&] { return record_of(index, measures()); });
  result.newly_stale = review_staleness(database, record, crews.must_stop());
  const i64 search = database.begin_search(record);

  const Workshop workshop{device,
                          *compilers,
                          crews.members(crew),
                          database,
                          observer,
                          crews.must_stop(),
                          options.regime,
                          [&] { compile_ahead(); },
                          crew,
                          index};
  Pipeline pipeline(workshop, search, result.problem, candidates[index],
                    measures() && !options.retune ? known_trials(database, record) : KnownTrials());
  size_t next = problems.size();
  try {
    const Budget budget =
        locked([&] { return budgets.start(index, measures() ? &candidates[index].front() : nullptr); });
    pipeline.run(*strategies[index], budget);
    locked([&] { budgets.finish(index, pipeline.stored_trials().size()); });
    next = claim(observer);
    prepare_gpus(crew, next);
    database.finish_search(search);
  } catch (const Interrupted&) {
    result.interrupted = true;
  }
  result.trials = pipeline.stored_trials();
  result.reused = static_cast<i64>(pipeline.reused_trials());
  sort_best_first(result.trials);
  result.seconds = Seconds(Clock::now() - start).count();
  observer.problem_finished(index, result);
  return result.interrupted ? problems.size() : next;
}

Search::Search(std::vector<Problem> problems, SearchOptions options)
    : state_(std::make_unique<State>(std::move(problems), std::move(options))) {
  State& state = *state_;
  for (const Problem& problem : state.problems) require_checkable(problem, state.options.regime.data);
  state.options.space = space_for_strategy(state.options.strategy, state.options.space);
  const std::optional<Database> history = open_history(state.options);
  // The compilers warm up while the driver starts, unless it may turn out that there is nothing to compile.
  for (size_t index = 0; index < state.problems.size() && !state.compilers; ++index) {
    if (!history || !finished_on_any_gpu(*history, state.record_of(index, true))) state.start_compilers();
  }
  state.choose_device();
  for (const Problem& problem : state.problems) require_fit(problem, state.device);
  for (size_t index = 0; index < state.problems.size(); ++index) {
    if (history && state.measures()) {
      state.stored_winners[index] = winners_if_finished(*history, state.record_of(index, true));
    }
    if (!state.is_finished(index)) state.start_compilers();
  }
  state.form_crews();
  state.list_spaces();
  state.admit_old_leaders();
}

Search::~Search() = default;

const Device& Search::device() const { return state_->device; }

const std::vector<int>& Search::gpus() const { return state_->crews.gpus(); }

const std::string& Search::offline_reason() const { return state_->offline_reason; }

std::vector<SearchResult> Search::run(Database& database, SearchObserver& observer) {
  State& state = *state_;
  state.make_strategies(database);
  OrderedNews news(observer, state.problems.size());
  std::vector<size_t> firsts(state.crews.size());
  for (size_t& first : firsts) first = state.claim(news);
  const auto work = [&](size_t crew, Database& connection) {
    for (size_t index = firsts[crew]; index < state.problems.size();) index = state.tune(crew, index, connection, news);
  };
  if (state.crews.size() == 1) {
    work(0, database);
  } else {
    state.crews.side_by_side([&](size_t crew) {
      Database connection(database.path(), Database::Access::update);
      work(crew, connection);
    });
  }

  std::vector<SearchResult> results = news.take_results();
  if (std::ranges::any_of(results, &SearchResult::interrupted)) return results;
  for (const SearchResult& result : results) {
    const std::string failure = total_failure(result.trials);
    if (failure.empty()) continue;
    throw Error(fmt::format("{}: {}{}", to_flags(result.problem), failure,
                            result.reused > 0 ? "\nStored failures are tried again only with --retune." : ""));
  }
  return results;
}

}  // namespace convtune
