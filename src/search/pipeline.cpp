#include "search/pipeline.hpp"

#include <algorithm>
#include <utility>

#include "search/ranking.hpp"

namespace convtune {
namespace {

constexpr double kHopelessRatio = 1.25;  // of the best time in the candidate's narrowest tier
constexpr size_t kSourcesForEachCompiler = 3;
constexpr Seconds kMoment{0.02};

Trial new_trial(const std::string& family, const Config& config, i64 predicted_rank) {
  Trial trial;
  trial.family = family;
  trial.config = config;
  trial.predicted_rank = predicted_rank;
  return trial;
}

}  // namespace

Pipeline::Pipeline(const Workshop& workshop, i64 search, const Problem& problem,
                   const std::vector<Candidate>& candidates)
    : workshop_(workshop), search_(search), problem_(problem), candidates_(candidates) {}

void Pipeline::run(Strategy& strategy, const Budget& budget) {
  try {
    const std::vector<TrialProgram> earlier_winners = stored_winners();
    explore(strategy, budget);
    final_round(earlier_winners);
  } catch (const Error&) {
    store_ended_trial();
    throw;
  }
}

void Pipeline::explore(Strategy& strategy, const Budget& budget) {
  const Clock::time_point began = Clock::now();
  const size_t most_trials = budget.trials.value_or(candidates_.size());
  std::deque<size_t> proposed;
  while (!(budget.time && has_result_ && Clock::now() - began >= *budget.time)) {
    for (const size_t candidate : strategy.propose(timings_, proposed.size() + compiling_))
      proposed.push_back(candidate);
    if (trials_.size() >= most_trials) proposed.clear();
    if (proposed.empty() && compiling_ == 0 && handicapped_.empty()) break;

    while (!proposed.empty() && trials_.size() < most_trials &&
           compiling_ < kSourcesForEachCompiler * workshop_.compilers.jobs()) {
      start_candidate(proposed.front());
      proposed.pop_front();
    }
    progress_.expected =
        static_cast<i64>(std::min(most_trials, trials_.size() + proposed.size() + strategy.still_to_propose()));
    advance();
  }
  store_ended_trial();

  workshop_.compilers.cancel();
  compiling_ = 0;
  handicapped_.clear();
  std::erase_if(place_of_hash_, [&](const auto& entry) { return trials_[entry.second].id == 0; });
}

std::vector<TrialProgram> Pipeline::stored_winners() const {
  const Database& database = workshop_.database;
  std::vector<TrialProgram> winners;
  for (const bool plain_only : {false, true}) {
    const auto winner = database.winner(database.subject_of_search(search_), {.family = "", .plain_only = plain_only});
    if (winner && winner->latency_ms) winners.push_back({*winner, database.kept_program(winner->id).value()});
  }
  return winners;
}

void Pipeline::final_round(const std::vector<TrialProgram>& earlier_winners) {
  const std::vector<size_t> leaders = choose_finalists(trials_);
  if (leaders.empty()) return;
  std::set<size_t> places = recall(earlier_winners);
  places.insert(leaders.begin(), leaders.end());
  std::erase_if(places, [&](size_t place) { return trials_[place].status != Status::ok; });

  std::vector<Executable> executables;
  double slowest_ms = 0;
  for (const size_t place : places) {
    executables.push_back(kernels_[place].executable);
    slowest_ms = std::max(slowest_ms, trials_[place].latency_ms.value_or(0));
  }
  const std::vector<Measurement> results = workshop_.profiler->race(executables, slowest_ms);

  std::vector<TrialProgram> finalists;
  for (const size_t place : places) {
    Trial& trial = trials_[place];
    apply(results.at(finalists.size()), trial);
    if (trial.status == Status::ok) trial.stage = Stage::final_round;
    finalists.push_back({trial, kernels_[place].program});
  }
  workshop_.database.record_final_round(search_, finalists);
}

std::set<size_t> Pipeline::recall(const std::vector<TrialProgram>& winners) {
  std::set<size_t> places;
  for (const TrialProgram& winner : winners) {
    const Trial& old = winner.trial;
    places.insert(
        start(new_trial(old.family, old.config, old.predicted_rank), winner.program, old.latency_ms.value_or(0)));
  }
  while (compiling_ > 0 || !handicapped_.empty()) advance();
  store_ended_trial();
  return places;
}

void Pipeline::start_candidate(size_t candidate) {
  const Candidate& chosen = candidates_[candidate];
  start(new_trial(chosen.family, chosen.config, static_cast<i64>(candidate)),
        render_program(problem_, workshop_.device, chosen), chosen.predicted_us / 1e3);
}

size_t Pipeline::start(Trial trial, Program program, double expected_ms) {
  trial.program_hash = program_hash(program);
  const auto [entry, is_new] = place_of_hash_.emplace(trial.program_hash, trials_.size());
  if (!is_new) return entry->second;

  trial.plain = program.plan.is_plain();
  trial.shared_bytes = program.plan.most_shared_bytes();
  workshop_.compilers.submit(trials_.size(), program.source, compile_target(workshop_.device));
  ++compiling_;
  Executable executable{.image = "", .plan = program.plan};
  trials_.push_back(std::move(trial));
  kernels_.push_back({std::move(program), std::move(executable), expected_ms});
  return entry->second;
}

void Pipeline::advance() {
  if (workshop_.interrupted()) throw Interrupted();
  if (compiling_ == 0 && !handicapped_.empty()) {
    measure(handicapped_.front());
    handicapped_.pop_front();
  } else if (auto compiled = workshop_.compilers.next(unstored_ || compiling_ == 0 ? Seconds(0) : kMoment)) {
    --compiling_;
    accept(std::move(*compiled));
  } else {
    store_ended_trial();
  }
}

void Pipeline::accept(CompilePool::Result compiled) {
  const size_t place = compiled.ticket;
  const KernelUsage& usage = compiled.compilation.usage;
  Trial& trial = trials_[place];
  trial.registers = usage.registers;
  trial.spilled_bytes = usage.spilled_bytes;
  if (usage.serialised) trial.note = "the compiler serialised its wgmma instructions";

  if (!compiled.compilation.ok()) {
    trial.status = compiled.timed_out ? Status::timeout : Status::compile_error;
    trial.reason = compiled.compilation.first_error();
    end_trial(place);
    return;
  }
  kernels_[place].executable.image = std::move(compiled.compilation.image);
  if (workshop_.profiler == nullptr) {
    end_trial(place);
  } else if (usage.handicapped()) {
    handicapped_.push_back(place);
  } else {
    measure(place);
  }
}

void Pipeline::measure(size_t place) {
  Trial& trial = trials_[place];
  std::optional<double> hopeless_ms = best_latency(trials_, narrowest_tier(trial));
  if (hopeless_ms) *hopeless_ms *= kHopelessRatio;
  const Kernel& kernel = kernels_[place];
  apply(workshop_.profiler->measure(kernel.executable, kernel.expected_ms, hopeless_ms, [&] { store_ended_trial(); }),
        trial);
  if (trial.latency_ms) timings_.push_back({static_cast<size_t>(trial.predicted_rank), *trial.latency_ms});
  end_trial(place);
}

void Pipeline::end_trial(size_t place) {
  store_ended_trial();
  unstored_ = place;
  has_result_ = has_result_ || !failed(trials_[place]);
}

void Pipeline::store_ended_trial() {
  if (!unstored_) return;
  const size_t place = *std::exchange(unstored_, std::nullopt);
  Trial& trial = trials_[place];
  trial.id = workshop_.database.add_trial(search_, trial, kernels_[place].program);
  progress_.expected = std::max(progress_.expected, ++progress_.done);
  progress_.best_ms = best_latency(trials_, Tier::any);
  workshop_.observer.trial_stored(trial, progress_);
}

std::vector<Trial> Pipeline::stored_trials() const {
  std::vector<Trial> stored = trials_;
  std::erase_if(stored, [](const Trial& trial) { return trial.id == 0; });
  return stored;
}

}  // namespace convtune
