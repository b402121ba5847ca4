#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "codegen/compile_pool.hpp"
#include "profiler/remote_profiler.hpp"
#include "search/search.hpp"
#include "search/strategy.hpp"
#include "store/database.hpp"

namespace convtune {

struct Budget {
  std::optional<size_t> trials;
  std::optional<Seconds> time;
};

// What the pipelines of one search share.
struct Workshop {
  const Device& device;
  CompilePool& compilers;
  RemoteProfiler* profiler;  // null offline
  Database& database;
  SearchObserver& observer;
  const std::function<bool()>& interrupted;
};

// Takes one problem's candidates from the strategy, through the compilers and the GPU, into the database. The compilers
// work ahead of the GPU, and a trial is committed while the GPU is busy with the next.
class Pipeline {
 public:
  // `search` is the id that the database gave. The profiler must have been told to prepare this problem.
  Pipeline(const Workshop& workshop, i64 search, const Problem& problem, const std::vector<Candidate>& candidates);

  // Throws Interrupted, with every trial that had ended stored.
  void run(Strategy& strategy, const Budget& budget);

  std::vector<Trial> stored_trials() const;

 private:
  struct Kernel {
    Program program;
    Executable executable;
    double expected_ms = 0;
  };

  void explore(Strategy& strategy, const Budget& budget);
  std::vector<TrialProgram> stored_winners() const;
  void final_round(const std::vector<TrialProgram>& earlier_winners);
  // Makes them trials of this search too, and returns their places.
  std::set<size_t> recall(const std::vector<TrialProgram>& winners);

  void start_candidate(size_t candidate);
  // Returns the entry's place, which is an earlier one if the program has been seen before.
  size_t start(Trial trial, Program program, double expected_ms);
  // Does one piece of work, or waits a moment for a compiler.
  void advance();
  void accept(CompilePool::Result compiled);
  void measure(size_t place);
  void end_trial(size_t place);
  void store_ended_trial();

  Workshop workshop_;
  i64 search_;
  const Problem& problem_;
  const std::vector<Candidate>& candidates_;

  // One entry for each distinct program, at the same place in both. A trial's id is 0 until it is stored.
  std::vector<Trial> trials_;
  std::vector<Kernel> kernels_;
  std::map<std::string, size_t> place_of_hash_;

  size_t compiling_ = 0;
  std::deque<size_t> handicapped_;  // compiled, but measured only when there is nothing else
  std::optional<size_t> unstored_;
  std::vector<Timing> timings_;
  bool has_result_ = false;
  SearchProgress progress_;
};

}  // namespace convtune
