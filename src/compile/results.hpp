#pragma once

#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "search/shipped.hpp"
#include "store/database.hpp"

namespace convtune {

// What selection asks of a database or registry, from any number of threads.
class Results {
 public:
  explicit Results(const std::filesystem::path& path);

  // The winner on this GPU model, and then the plain winner if that is another.
  std::vector<TrialProgram> winners(const Problem& problem, const Device& device, const TrialFilter& filter = {}) const;
  // The next fastest trials after that winner, up to a latency, in order.
  std::vector<Trial> runners_up(const Problem& problem, const Device& device, double most_ms, size_t count) const;
  // Every problem that has a measured winner on this GPU model.
  std::vector<TunedProblem> tuned(const Device& device) const;
  bool was_ever_wrong(const Program& program) const;
  std::optional<Benchmark> latest_benchmark(i64 trial, const std::string& peer) const;

 private:
  mutable std::mutex mutex_;
  Database database_;
  // Every guess asks for these, and reading them takes longer than the rest of a guess.
  mutable std::vector<TunedProblem> tuned_;
  mutable std::optional<std::pair<std::string, i64>> tuned_as_of_;  // the GPU's name, and the database's data version
};

}  // namespace convtune
