#include "search/search.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "profiler/check/test_data.hpp"
#include "profiler/check_kernels.hpp"
#include "profiler/program_checker.hpp"
#include "search/budgets.hpp"
#include "search/candidates.hpp"
#include "search/crews.hpp"
#include "search/history.hpp"
#include "search/ordered_news.hpp"
#include "search/pipeline.hpp"
#include "search/ranking.hpp"
#include "search/tasks.hpp"

namespace convtune {
namespace {

constexpr int kMostDefaultJobs = 32;  // about one round of a default search
// With fewer compilers for a GPU, one problem keeps them busy.
constexpr int kJobsForTwoProblems = 8;
// A worker holds several copies of the tensors, and a reference. Of tensors within this part of the memory, two fit.
constexpr i64 kSmallShare = 64;

// What the problems of SearchOptions::whole_us have between them, and the least and most that one gets.
constexpr double kSharedTopk = 160;
constexpr i64 kLeastTopk = 2;
constexpr i64 kMostTopk = 8;

// For each compiler: enough to keep it busy through a final round.
constexpr size_t kSourcesAhead = 2;

std::optional<Database> open_history(const SearchOptions& options) {
  if (options.history.empty() || options.retune || options.offline) return std::nullopt;
  try {
    return Database(options.history, Database::Access::read);
  } catch (const BadInput&) {  // it is absent, or opening it to write will say what is wrong
    return std::nullopt;
  }
}

}  // namespace

int job_count(int asked, size_t gpus) {
  return asked > 0 ? asked : std::min({usable_cores(), kMostDefaultJobs * static_cast<int>(gpus), kMostJobs});
}

struct Search::State {
  State(const std::vector<Problem>& problems, SearchOptions all_options)
      : options(std::move(all_options)), budgets(problems, options) {
    for (const Problem& problem : problems) tasks.push_back({problem});
    options.old_leaders.resize(problems.size());
    for (size_t index = 0; index < tasks.size() && options.whole_us > 0 && !options.topk; ++index) {
      tasks[index].topk = std::clamp<i64>(std::llround(kSharedTopk * budgets.workload_us(index) / options.whole_us),
                                          kLeastTopk, kMostTopk);
    }
  }

  template <class Action>
  auto locked(const Action& action) {
    const std::lock_guard lock(mutex);
    return action();
  }

  bool measures() const { return !crews.gpus().empty(); }
  size_t next_unfinished(size_t index) const;
  SearchRecord record_of(size_t index, bool measuring) const;
  void start_compilers();
  void choose_device();
  // Has each crew prepare for the problem that it will claim first.
  void form_crews();
  void prepare_gpus(size_t crew, size_t index);
  // The first unfinished problem that no crew has, or tasks.size(). Finished ones before it are reported.
  size_t claim(SearchObserver& observer);
  // Has spare compilers start on the problems that will be claimed next.
  void compile_ahead();
  // False if none is left.
  bool compile_next_ahead();
  // Returns the problem that the crew takes next, or tasks.size().
  size_t tune(size_t crew, size_t index, Database& database, SearchObserver& observer);

  Clock::time_point began = Clock::now();
  std::vector<Task> tasks;
  SearchOptions options;
  std::mutex mutex;  // for the next three, and the strategies of unclaimed problems
  Budgets budgets;
  size_t unclaimed = 0;
  size_t compiled_ahead = 0;  // the problem after the latest that compile_ahead took
  std::optional<CompilePool> compilers;
  Crews crews{options.executable, options.interrupted};
  Device device;
  std::string offline_reason;
};

size_t Search::State::next_unfinished(size_t index) const {
  while (index < tasks.size() && tasks[index].is_finished()) ++index;
  return index;
}

SearchRecord Search::State::record_of(size_t index, bool measuring) const {
  return {tasks[index].problem, device, compiler_version(), options.regime,
          effective_options(options, budgets.share_of_all(index), measuring, options.old_leaders[index],
                            tasks[index].topk)};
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
  const auto is_small = [&](const Task& task) {
    return task.problem.tensor_bytes() <= device.memory_bytes / kSmallShare;
  };
  crews.form(std::ranges::count_if(tasks, std::not_fn(&Task::is_finished)),
             job_count(options.jobs, gpus) >= kJobsForTwoProblems * gpus && std::ranges::all_of(tasks, is_small));
  budgets.run_side_by_side(crews.size());
  if (compilers) compilers->grow_to(job_count(options.jobs, crews.size()));
  for (size_t crew = 0, index = next_unfinished(0); crew < crews.size(); ++crew, index = next_unfinished(index + 1))
    prepare_gpus(crew, index);
}

void Search::State::prepare_gpus(size_t crew, size_t index) {
  if (index >= tasks.size()) return;
  crews.prepare(crew, {.problem = tasks[index].problem,
                       .device = device,
                       .seed = options.seed,
                       .regime = options.regime,
                       .idle_processes = options.idle_processes});
}

size_t Search::State::claim(SearchObserver& observer) {
  const std::lock_guard lock(mutex);
  for (; unclaimed < tasks.size(); ++unclaimed) {
    if (!tasks[unclaimed].is_finished()) return unclaimed++;
    budgets.finish(unclaimed, budgets.trials_of(unclaimed).value_or(0));
    observer.problem_finished(
        unclaimed,
        {.problem = tasks[unclaimed].problem, .trials = tasks[unclaimed].stored_winners, .finished_before = true});
  }
  return tasks.size();
}

void Search::State::compile_ahead() {
  while (compilers->backlog() < kSourcesAhead * compilers->jobs() && compile_next_ahead()) {
  }
}

bool Search::State::compile_next_ahead() {
  std::unique_lock lock(mutex);
  const size_t index = next_unfinished(std::max(unclaimed, compiled_ahead));
  if (index == tasks.size() || !options.cache) return false;
  compiled_ahead = index + 1;
  std::vector<size_t> foreseen = tasks[index].strategy->foreseen();
  foreseen.resize(std::min(foreseen.size(), budgets.trials_of(index).value_or(foreseen.size())));
  lock.unlock();
  if (measures()) compilers->compile_ahead(checker_source(tasks[index].problem), check_kernels_target(device));
  for (const size_t candidate : foreseen) {
    compilers->compile_ahead(render_program(tasks[index].problem, device, tasks[index].candidates[candidate]).source,
                             compile_target(device));
  }
  return true;
}

size_t Search::State::tune(size_t crew, size_t index, Database& database, SearchObserver& observer) {
  const Task& task = tasks[index];
  const Clock::time_point start = index < crews.size() ? began : Clock::now();
  SearchResult result{.problem = task.problem,
                      .space_size = std::ssize(task.candidates),
                      .trials = {},
                      .shipped_origin = task.shipped_origin,
                      .old_leaders = std::ssize(task.old_places),
                      .shipped_refusal = task.shipped_refusal};
  observer.problem_started(index);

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
  Pipeline pipeline(workshop, search, result.problem, task.candidates,
                    measures() && !options.retune ? known_trials(database, record) : KnownTrials());
  size_t next = tasks.size();
  try {
    const Budget budget = locked([&] { return budgets.start(index, measures() ? &task.candidates.front() : nullptr); });
    pipeline.run(*task.strategy, budget);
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
  return result.interrupted ? tasks.size() : next;
}

Search::Search(const std::vector<Problem>& problems, SearchOptions options)
    : state_(std::make_unique<State>(problems, std::move(options))) {
  State& state = *state_;
  for (const Problem& problem : problems) {
    if (const auto* product = problem.as<ProductProblem>()) require_checkable(*product, state.options.regime.data);
  }
  SpaceOptions& space = state.options.space;
  space = space_for_strategy(state.options.strategy, space);
  const std::optional<Database> history = open_history(state.options);
  // The compilers warm up while the driver starts, unless it may turn out that there is nothing to compile.
  for (size_t index = 0; index < problems.size() && !state.compilers; ++index) {
    if (!history || !finished_on_any_gpu(*history, state.record_of(index, true))) state.start_compilers();
  }
  state.choose_device();
  for (const Problem& problem : problems) require_fit(problem, state.device);
  for (size_t index = 0; index < problems.size(); ++index) {
    Task& task = state.tasks[index];
    if (history && state.measures()) {
      task.stored_winners = winners_if_finished(*history, state.record_of(index, true), space.dynamic_batch);
    }
    if (!task.is_finished()) state.start_compilers();
  }
  state.form_crews();
  list_spaces(state.tasks, state.device, space, job_count(state.options.jobs));
  admit_old_leaders(state.tasks, state.device, state.options);
}

Search::~Search() = default;

const Device& Search::device() const { return state_->device; }

const std::vector<int>& Search::gpus() const { return state_->crews.gpus(); }

const std::string& Search::offline_reason() const { return state_->offline_reason; }

std::vector<SearchResult> Search::run(Database& database, SearchObserver& observer) {
  State& state = *state_;
  if (state.compilers) {  // otherwise all are finished
    make_strategies(state.tasks, state.device, state.options, database, state.measures(), state.compilers->jobs());
  }
  OrderedNews news(observer, state.tasks.size());
  std::vector<size_t> firsts(state.crews.size());
  for (size_t& first : firsts) first = state.claim(news);
  const auto work = [&](size_t crew, Database& connection) {
    for (size_t index = firsts[crew]; index < state.tasks.size();) index = state.tune(crew, index, connection, news);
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
