#include "compile/results.hpp"

#include <algorithm>

namespace convtune {

Results::Results(const std::filesystem::path& path) : database_(path, Database::Access::read) {}

std::vector<TrialProgram> Results::winners(const Problem& problem, const Device& device,
                                           const TrialFilter& filter) const {
  const std::lock_guard lock(mutex_);
  std::vector<TrialProgram> found;
  if (const std::optional<i64> subject = database_.find_subject(problem, device.name)) {
    for (const Trial& winner : database_.winner_and_plain(*subject, filter)) {
      found.push_back({winner, database_.kept_program(winner.id).value()});
    }
  }
  return found;
}

std::vector<Trial> Results::runners_up(const Problem& problem, const Device& device, double most_ms,
                                       size_t count) const {
  const std::lock_guard lock(mutex_);
  const std::optional<i64> subject = database_.find_subject(problem, device.name);
  const std::optional<Trial> winner = subject ? database_.winner(*subject) : std::nullopt;
  if (!winner) return {};
  std::vector<Trial> trials = database_.trials(*subject);
  std::ranges::stable_sort(trials, {}, &Trial::latency_ms);
  std::set<std::string> programs = {winner->program_hash};
  std::vector<Trial> found;
  for (Trial& trial : trials) {
    if (trial.latency_ms && *trial.latency_ms <= most_ms && !trial.stale && trial.regime == winner->regime &&
        found.size() < count && programs.insert(trial.program_hash).second)
      found.push_back(std::move(trial));
  }
  return found;
}

std::vector<TunedProblem> Results::tuned(const Device& device) const {
  const std::lock_guard lock(mutex_);
  const std::pair now(device.name, database_.data_version());
  if (tuned_as_of_ == now) return tuned_;
  std::vector<TunedProblem> found;
  for (const Subject& subject : database_.subjects()) {
    if (subject.device.name != device.name) continue;
    const std::optional<Trial> winner = database_.winner(subject.id);
    if (winner && winner->latency_ms) found.push_back({subject.problem, *winner});
  }
  tuned_as_of_ = now;
  return tuned_ = std::move(found);
}

bool Results::was_ever_wrong(const Program& program) const {
  const std::lock_guard lock(mutex_);
  return database_.was_ever_wrong(program_hash(program));
}

std::optional<Benchmark> Results::latest_benchmark(i64 trial, const std::string& peer) const {
  const std::lock_guard lock(mutex_);
  std::optional<Benchmark> latest;
  for (const Benchmark& benchmark : database_.benchmarks(trial)) {
    if (benchmark.peer == peer) latest = benchmark;
  }
  return latest;
}

}  // namespace convtune
