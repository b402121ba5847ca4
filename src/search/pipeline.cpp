#include "search/pipeline.hpp"

#include <algorithm>
#include <utility>

#include "search/ranking.hpp"

namespace convtune {
namespace {

constexpr double kHopelessRatio = 1.25;  // of the best time in the candidate's narrowest tier
constexpr size_t kSourcesForEachCompiler = 3;
constexpr size_t kMostHandicapped = 128;  // each holds its source and cubin while it waits
constexpr Seconds kMoment{0.02};

Trial new_trial(const std::string& family, const Config& config, i64 predicted_rank, const std::string& hash) {
  Trial trial;
  trial.family = family;
  trial.config = config;
  trial.predicted_rank = predicted_rank;
  trial.program_hash = hash;
  return trial;
}

}  // namespace

Pipeline::Pipeline(const Workshop& workshop, i64 search, const Problem& problem,
                   const std::vector<Candidate>& candidates, KnownTrials known)
    : workshop_(workshop), search_(search), problem_(problem), candidates_(candidates), known_(std::move(known)) {}

void Pipeline::run(Strategy& strategy, const Budget& budget) {
  try {
    const Database& database = workshop_.database;
    const bool dynamic = is_dynamic(candidates_.front().config);
    for (const Trial& winner :
         current_winners(database, database.subject_of_search(search_), workshop_.regime, dynamic)) {
      earlier_winners_.push_back({winner, database.kept_program(winner.id).value()});
    }
    explore(strategy, budget);
    if (!is_decided()) final_round();
  } catch (const Error&) {
    store_ended_trial();
    throw;
  }
}

void Pipeline::explore(Strategy& strategy, const Budget& budget) {
  const Clock::time_point began = Clock::now();
  const size_t most_trials = budget.trials.value_or(candidates_.size() + earlier_winners_.size());
  std::deque<size_t> proposed;
  const auto is_late = [&] { return budget.time && Clock::now() - began >= *budget.time; };
  // What compiles soonest is seldom what runs fastest, so even a spent limit waits for the first choice.
  while (!is_late() || !has_result_ || awaits_first_choice_) {
    // Measuring is far quicker than compiling, so the strategy first gets the times of all that is compiled.
    const bool caught_up = !workshop_.compilers.has_result(workshop_.client);
    if (caught_up) {
      for (const size_t candidate : strategy.propose(timings_, proposed.size() + compiling_))
        proposed.push_back(candidate);
    }
    if (!proposed.empty() && !has_room_for(proposed.front(), most_trials)) proposed.clear();
    if (proposed.empty() && compiling_ == 0 && handicapped_.empty()) break;

    while (!proposed.empty() && has_room_for(proposed.front(), most_trials) &&
           compiling_ < (is_late() ? 1 : kSourcesForEachCompiler * workshop_.compilers.jobs())) {
      start_candidate(proposed.front());
      proposed.pop_front();
    }
    if (caught_up && proposed.empty() &&
        (compiling_ < workshop_.compilers.jobs() || strategy.still_to_propose() == 0)) {
      workshop_.use_spare_compilers();
    }
    progress_.expected =
        static_cast<i64>(std::min(most_trials, trials_.size() + proposed.size() + strategy.still_to_propose()));
    advance();
    release_beaten_kernels();
  }
  store_ended_trial();

  workshop_.compilers.cancel(workshop_.client);
  compiling_ = 0;
  handicapped_.clear();
  std::erase_if(place_of_hash_, [&](const auto& entry) { return trials_[entry.second].id == 0; });
}

bool Pipeline::has_room_for(size_t candidate, size_t most_trials) const {
  const Candidate& next = candidates_[candidate];
  const auto needs_a_seat = [&](const TrialProgram& winner) {
    const Trial& trial = winner.trial;
    return !place_of_hash_.contains(trial.program_hash) && (trial.family != next.family || trial.config != next.config);
  };
  const size_t reserved = std::count_if(earlier_winners_.begin(), earlier_winners_.end(), needs_a_seat);
  return trials_.empty() || trials_.size() + reserved < most_trials;
}

bool Pipeline::is_decided() const {
  std::set<bool> undecided;  // by plainness, since the database has a winner and a plain winner
  for (size_t place = 0; place < trials_.size(); ++place) {
    const Trial& trial = trials_[place];
    if (trial.status != Status::ok) continue;
    if (!reused_.contains(place) || !known_.at(trial.program_hash).settled) return false;
    undecided.insert(trial.plain);
  }
  for (const Trial& trial : trials_) {
    if (trial.stage != Stage::final_round || !workshop_.database.kept_program(trial.id)) continue;
    undecided.erase(false);
    undecided.erase(trial.plain);
  }
  return undecided.empty();
}

void Pipeline::final_round() {
  std::set<size_t> places = gather_finalists();
  std::erase_if(places, [&](size_t place) { return trials_[place].status != Status::ok; });
  if (places.empty()) return;

  std::vector<Executable> executables;
  double slowest_ms = 0;
  for (const size_t place : places) {
    executables.push_back(kernels_.at(place).executable);
    slowest_ms = std::max(slowest_ms, trials_[place].latency_ms.value_or(0));
  }
  const std::vector<Measurement> results = workshop_.gpus.front()->race(executables, slowest_ms);

  std::vector<TrialProgram> finalists;
  for (const size_t place : places) {
    Trial& trial = trials_[place];
    apply(results.at(finalists.size()), trial);
    if (trial.status == Status::ok) trial.stage = Stage::final_round;
    finalists.push_back({trial, kernels_.at(place).program});
  }
  workshop_.database.record_final_round(search_, finalists);
}

std::set<size_t> Pipeline::gather_finalists() {
  const std::vector<size_t> leaders = choose_finalists(trials_);
  std::set<size_t> places(leaders.begin(), leaders.end());
  for (const auto& [winner, program] : earlier_winners_) {
    const auto [place, is_new] = enter(winner);
    if (is_new || reused_.contains(place)) compile_again(place, program);
    places.insert(place);
  }
  for (const size_t place : leaders) {
    if (reused_.contains(place)) compile_again(place, render_again(problem_, workshop_.device, trials_[place]));
  }
  while (compiling_ > 0 || !handicapped_.empty()) advance();
  store_ended_trial();
  return places;
}

void Pipeline::start_candidate(size_t candidate) {
  if (workshop_.interrupted()) throw Interrupted();
  const Candidate& chosen = candidates_[candidate];
  Program program = render_program(problem_, workshop_.device, chosen);
  const std::string hash = program_hash(program);
  const auto [place, is_new] = enter(new_trial(chosen.family, chosen.config, static_cast<i64>(candidate), hash));
  if (!is_new) return;
  if (const auto known = known_.find(hash); known != known_.end()) {
    reuse(place, known->second);
  } else {
    compile(place, std::move(program), chosen.predicted_us / 1e3);
  }
}

std::pair<size_t, bool> Pipeline::enter(Trial trial) {
  const auto [entry, is_new] = place_of_hash_.emplace(trial.program_hash, trials_.size());
  if (is_new) trials_.push_back(std::move(trial));
  return {entry->second, is_new};
}

void Pipeline::reuse(size_t place, const KnownTrial& known) {
  Trial& trial = trials_[place];
  const i64 candidate = trial.predicted_rank;
  trial = known.trial;
  trial.predicted_rank = candidate;
  reused_.insert(place);
  ++progress_.done;
  take_result(trial);
}

void Pipeline::compile(size_t place, Program program, double expected_ms) {
  Trial& trial = trials_[place];
  trial.regime = workshop_.regime;
  trial.plain = program.plan.is_plain();
  trial.shared_bytes = program.plan.most_shared_bytes();
  workshop_.compilers.submit(place, program.source, compile_target(workshop_.device), workshop_.client);
  ++compiling_;
  if (place == 0) awaits_first_choice_ = true;
  Executable executable{.image = "", .plan = program.plan};
  kernels_[place] = {std::move(program), std::move(executable), expected_ms};
}

void Pipeline::compile_again(size_t place, Program program) {
  const Trial old = trials_[place];
  trials_[place] = new_trial(old.family, old.config, old.predicted_rank, old.program_hash);
  reused_.erase(place);
  compile(place, std::move(program), old.latency_ms.value_or(0));
}

void Pipeline::advance(size_t gpu) {
  if (workshop_.interrupted()) throw Interrupted();
  const Seconds wait = unstored_ || compiling_ == 0 ? Seconds(0) : kMoment;
  if (is_handicapped_due()) {
    const size_t place = handicapped_.front();
    handicapped_.pop_front();
    measure(place, gpu);
  } else if (auto compiled = workshop_.compilers.next(wait, workshop_.client)) {
    --compiling_;
    accept(std::move(*compiled), gpu);
  } else {
    store_ended_trial();
  }
}

bool Pipeline::is_handicapped_due() const { return handicapped_.size() > (compiling_ == 0 ? 0 : kMostHandicapped); }

void Pipeline::accept(CompilePool::Result compiled, size_t gpu) {
  const size_t place = compiled.ticket;
  if (place == 0) awaits_first_choice_ = false;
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
  kernels_.at(place).executable.image = std::move(compiled.compilation.image);
  if (workshop_.gpus.empty()) {
    end_trial(place);
  } else if (usage.handicapped()) {
    handicapped_.push_back(place);
  } else {
    measure(place, gpu);
  }
}

void Pipeline::measure(size_t place, size_t gpu) {
  Trial& trial = trials_[place];
  std::optional<double> hopeless_ms = best_latency(trials_, narrowest_tier(trial));
  if (hopeless_ms) *hopeless_ms *= kHopelessRatio;
  const Kernel& kernel = kernels_.at(place);
  // While this GPU works, the next takes a candidate that is already waiting, and so on.
  const auto meanwhile = [&] {
    if (gpu + 1 < workshop_.gpus.size() && (is_handicapped_due() || workshop_.compilers.has_result(workshop_.client))) {
      advance(gpu + 1);
    }
    store_ended_trial();
  };
  apply(workshop_.gpus[gpu]->measure(kernel.executable, kernel.expected_ms, hopeless_ms, meanwhile), trial);
  end_trial(place);
}

void Pipeline::end_trial(size_t place) {
  store_ended_trial();
  unstored_ = place;
  take_result(trials_[place]);
}

void Pipeline::take_result(const Trial& trial) {
  if (trial.latency_ms) timings_.push_back({static_cast<size_t>(trial.predicted_rank), *trial.latency_ms});
  has_result_ = has_result_ || !failed(trial);
}

void Pipeline::store_ended_trial() {
  if (!unstored_) return;
  const size_t place = *std::exchange(unstored_, std::nullopt);
  Trial& trial = trials_[place];
  trial.id = workshop_.database.add_trial(search_, trial, kernels_.at(place).program);
  progress_.expected = std::max(progress_.expected, ++progress_.done);
  progress_.best_ms = best_latency(trials_, Tier::any);
  workshop_.observer.trial_stored(trial, progress_);
}

// Times are only added, so a trial that has lost its seat in the final round never regains it.
void Pipeline::release_beaten_kernels() {
  const std::vector<size_t> leaders = choose_finalists(trials_);
  std::erase_if(kernels_, [&](const auto& entry) {
    const Trial& trial = trials_[entry.first];
    const auto is_same = [&](const TrialProgram& winner) { return winner.trial.program_hash == trial.program_hash; };
    return trial.id != 0 && !std::binary_search(leaders.begin(), leaders.end(), entry.first) &&
           std::none_of(earlier_winners_.begin(), earlier_winners_.end(), is_same);
  });
}

std::vector<Trial> Pipeline::stored_trials() const {
  std::vector<Trial> stored = trials_;
  std::erase_if(stored, [](const Trial& trial) { return trial.id == 0; });
  return stored;
}

}  // namespace convtune
