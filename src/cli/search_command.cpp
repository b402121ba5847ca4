#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/batches.hpp"
#include "cli/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/leaders.hpp"
#include "cli/old_database.hpp"
#include "cli/problem_ranges.hpp"
#include "cli/table.hpp"
#include "cli/terminal.hpp"
#include "compile/ranged_kernels.hpp"
#include "search/workers.hpp"
#include "store/hints.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

template <class Item>
void keep_places(std::vector<Item>& items, const std::vector<size_t>& places) {
  std::vector<Item> kept;
  kept.reserve(places.size());
  for (const size_t place : places) kept.push_back(std::move(items.at(place)));
  items = std::move(kept);
}

// The first `count` working trials, and the first plain one, which is what info.json will hold. A program that passed
// in this search may have been wrong in another.
std::vector<Result> leaders(const Database& database, const Subject& subject, const std::vector<Trial>& ranked,
                            size_t count) {
  std::vector<Result> results;
  bool has_plain = false;
  for (const Trial& trial : ranked) {
    if (failed(trial) || (results.size() >= count && (has_plain || !trial.plain))) continue;
    if (database.was_ever_wrong(trial.program_hash)) continue;
    results.push_back({subject, trial});
    has_plain = has_plain || trial.plain;
  }
  return results;
}

std::string summary(const SearchResult& result, const std::string& list_trials) {
  if (result.finished_before) return "This search has already finished; --retune measures again.";
  const auto failures = std::count_if(result.trials.begin(), result.trials.end(), failed);
  return fmt::format("{} trials of {} configurations in {:.1f} s{}{}", result.trials.size(), result.space_size,
                     result.seconds,
                     result.reused > 0 ? fmt::format("; {} resumed from the database", result.reused) : "",
                     failures > 0 ? fmt::format("; {} failed (`{}` says why)", failures, list_trials) : "");
}

class Reporter : public SearchObserver {
 public:
  Reporter(const std::vector<Subject>& subjects, const Database& database, bool with_tables, bool with_batches)
      : subjects_(subjects),
        database_(database),
        list_trials_(command_on(database.path(), "trials")),
        with_tables_(with_tables),
        with_batches_(with_batches) {}

  void problem_started(size_t index) override {
    prefix_ = prefix_of(index);
    show_progress(0, prefix_ + "compiling");
  }

  void trial_stored(const Trial& trial, const SearchProgress& progress) override {
    warn_if_disturbed(trial);
    const std::string best = progress.best_ms ? fmt::format(", best {} us", microseconds(progress.best_ms)) : "";
    show_progress(static_cast<double>(progress.done) / static_cast<double>(std::max<i64>(progress.expected, 1)),
                  fmt::format("{}trial {} of {}{}", prefix_, progress.done, progress.expected, best));
  }

  void problem_finished(size_t index, const SearchResult& result) override {
    for (const Trial& trial : result.trials) warn_if_disturbed(trial);
    if (result.newly_stale > 0) {
      print_notice(fmt::format("{}{} stored trials are now stale: the templates or the compiler have changed.",
                               prefix_of(index), result.newly_stale));
    }
    if (result.old_leaders > 0) {
      print_notice(
          fmt::format("{}Leading configurations taken from --from: {}.", prefix_of(index), result.old_leaders));
    }
    if (!result.shipped_origin.empty()) {
      print_notice(fmt::format("{}Started from shipped configurations, which were measured on {}.", prefix_of(index),
                               result.shipped_origin));
    }
    if (!result.shipped_refusal.empty()) print_notice(prefix_of(index) + result.shipped_refusal + ".");
    print_notice(prefix_of(index) + summary(result, list_trials_));
    if (with_tables_) print_leaders(leaders(database_, subjects_[index], result.trials, subjects_.size() > 1 ? 3 : 5));
  }

 private:
  void warn_if_disturbed(const Trial& trial) {
    const size_t cause = trial.note.find(kDisturbedNote);
    if (warned_ || cause == std::string::npos) return;
    warned_ = true;
    print_notice(fmt::format("Warning: trial {} was {}. `{}` notes each such trial; --retune measures again.", trial.id,
                             printable(trial.note.substr(cause)), list_trials_));
  }

  std::string prefix_of(size_t index) const {
    if (subjects_.size() == 1) return "";
    std::string name = printable(layer_names(subjects_[index]));
    if (with_batches_) name += fmt::format("{}batch {}", name.empty() ? "" : ", ", subjects_[index].problem.batch());
    return fmt::format("{}/{}{}{}: ", index + 1, subjects_.size(), name.empty() ? "" : " ", name);
  }

  const std::vector<Subject>& subjects_;
  const Database& database_;
  std::string list_trials_;  // the command
  bool with_tables_, with_batches_;
  bool warned_ = false;
  std::string prefix_;
};

SearchOptions all_options(const SearchCommand& command) {
  SearchOptions options = command.options;
  options.executable = own_executable();
  options.cache = CubinCache::of_user();
  options.history = command.selection.database;
  options.space = command.space.space_options();
  if (!command.selection.batches.empty()) {
    if (options.space.pinned.number_or(kDynamicParameter, 1) == 0) {
      throw BadInput("--config has dynamic_batch=0, and --batches says otherwise. Give one of them.");
    }
    options.space.dynamic_batch = true;
  }
  options.offline = command.space.offline;
  options.target = command.space.target_or_default();
  options.arch = command.space.arch_number();
  options.interrupted = was_interrupted;
  return options;
}

void announce(const Search& search, const SpaceFlags& flags) {
  if (!search.offline_reason().empty()) {
    print_notice(
        fmt::format("Cannot measure: {}. Ranking for {} and compiling the best predictions, which stay unmeasured.",
                    search.offline_reason(), search.device().name));
  } else if (flags.target) {
    print_notice(fmt::format("Measuring on {}; --target applies only with --offline.", search.device().name));
  }
  if (search.gpus().size() > 1) {
    print_notice(fmt::format("Measuring on GPUs {} ({}).", fmt::join(search.gpus(), ", "), search.device().name));
  }
}

std::optional<Trial> stored_winner(const Database& database, const SearchResult& searched, bool dynamic) {
  if (searched.trials.empty()) return std::nullopt;
  const Trial& any = searched.trials.front();
  return database.winner(database.subject_of_trial(any.id).value(),
                         {.family = "", .regime = any.regime, .dynamic_only = dynamic});
}

std::vector<Result> stored_winners(const Database& database, const std::vector<Subject>& subjects,
                                   const std::vector<SearchResult>& searched, bool dynamic) {
  std::vector<Result> winners;
  for (size_t i = 0; i < searched.size(); ++i) {
    if (std::optional<Trial> winner = stored_winner(database, searched[i], dynamic))
      winners.push_back({subjects.at(i), std::move(*winner)});
  }
  return winners;
}

// `counts` says how often each problem runs in the workload.
void print_workload_summary(const Database& database, const std::vector<Subject>& subjects,
                            const std::vector<SearchResult>& searched, const std::vector<i64>& counts, bool dynamic) {
  Table table({{"layer"},
               {"count", Table::Kind::number},
               {"us", Table::Kind::number},
               {"roofline", Table::Kind::number},
               {"family"}});
  double total_ms = 0;
  double floor_ms = 0;
  size_t unmeasured = 0;
  for (size_t i = 0; i < searched.size(); ++i) {
    const std::optional<Trial> winner = stored_winner(database, searched[i], dynamic);
    const std::optional<double> ms = winner ? winner->latency_ms : std::nullopt;
    const double own_floor_ms = roofline_us(subjects[i].problem, subjects[i].device) / 1e3;
    table.add({subjects[i].layers.empty() ? to_flags(subjects[i].problem) : subjects[i].layers.front(),
               std::to_string(counts[i]), ms ? microseconds(ms) : "unmeasured", ms ? percent(own_floor_ms / *ms) : "",
               winner ? winner->family : ""});
    total_ms += static_cast<double>(counts[i]) * ms.value_or(0);
    floor_ms += static_cast<double>(counts[i]) * own_floor_ms;
    unmeasured += ms ? 0 : 1;
  }
  fmt::print("\nWinners:\n");
  table.print();
  if (unmeasured > 0) {
    fmt::print("Problems: {}, of which {} unmeasured.\n", searched.size(), unmeasured);
  } else if (!dynamic) {  // the batches of a dynamic search are alternatives, and do not add up
    fmt::print("Together the layers take {} us, and their floors {} us.\n", microseconds(total_ms),
               microseconds(floor_ms));
  }
  fmt::print("`{}` writes their kernels.\n", command_on(database.path(), "export --format library"));
}

}  // namespace

void SearchCommand::require_strategy_for_from() const {
  if (from && options.strategy != "model") {
    throw BadInput(
        fmt::format("--strategy {} takes no configurations to start from. Leave out it or --from.", options.strategy));
  }
}

void SearchCommand::run() const {
  exit_on_interrupt();  // listing the spaces of a large workload is slow, and stores nothing
  require_strategy_for_from();
  std::optional<OldDatabase> old;
  if (from) old.emplace(*from, selection);
  std::vector<Layer> layers = stated_layers(selection);
  layers = at_each_batch(old && layers.empty() ? old->layers() : layers, selection);
  const std::optional<ProblemRange> range = stated_range(selection);
  if (layers.empty()) throw no_problem_error();
  if (range) {
    for (const Problem& problem : problems_to_tune(*range)) {
      if (problem != layers[0].problem) layers.push_back({"", problem});
    }
  }
  std::vector<Subject> subjects;
  std::vector<Problem> problems;
  std::vector<i64> counts;
  for (WorkloadRow& row : distinct_problems(layers)) {  // equal layers are tuned once
    std::erase(row.layers, "");
    subjects.push_back({0, row.problem, std::move(row.layers), {}});
    problems.push_back(row.problem);
    counts.push_back(row.count);
  }

  SearchOptions search_options = all_options(*this);
  search_options.counts = std::move(counts);
  if (range) narrow_to_range(search_options.space, *range, Search({problems[0]}, search_options).device());
  if (old) search_options.old_leaders = old->leaders(problems);
  const size_t in_all_shards = problems.size();
  if (shard) {
    const std::vector<size_t> places = places_in_shard(problems, *shard);
    keep_places(subjects, places);
    keep_places(problems, places);
    keep_places(search_options.counts, places);
    if (old) keep_places(search_options.old_leaders, places);
  }
  // A shard may have no problem. It still leaves a database, so that all shards can be merged alike.
  Search search(problems, search_options);
  catch_interrupt();
  // Only now, so that bad input leaves no file behind.
  Database database(selection.database, Database::Access::create);
  announce(search, space);
  if (shard) {
    print_notice(fmt::format("Shard {}/{} has {} of the {} distinct problems.", shard->index, shard->count,
                             subjects.size(), in_all_shards));
  }
  std::vector<Layer> named;
  for (Subject& subject : subjects) {
    subject.device = search.device();
    for (const std::string& name : subject.layers) named.push_back({name, subject.problem});
  }
  database.name_layers(named);

  Reporter reporter(subjects, database, !json, !selection.batches.empty());
  const std::vector<SearchResult> searched = search.run(database, reporter);
  if (json) print_json(stored_winners(database, subjects, searched, !selection.batches.empty()));
  if (was_interrupted()) {
    const std::string resuming =
        fmt::format("\nTo resume, run the same command again{}.", options.retune ? " without --retune" : "");
    throw Error(fmt::format("interrupted. The trials so far are in '{}', for `best` and `export`.{}",
                            selection.database, search.offline_reason().empty() ? resuming : ""),
                ExitCode::interrupted);
  }
  if (!json && subjects.size() > 1 && !range)
    print_workload_summary(database, subjects, searched, search_options.counts, !selection.batches.empty());
}

}  // namespace convtune
