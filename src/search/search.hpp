#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codegen/cubin_cache.hpp"
#include "problem/problem.hpp"
#include "search/gpu_list.hpp"
#include "space/device.hpp"
#include "space/space.hpp"
#include "store/trial.hpp"

namespace convtune {

class Database;

inline constexpr const char* kDefaultTarget = "h100";
inline constexpr int kMostJobs = 256;

// How many compilers to run: as many as were asked for, or else a number that suits this host and so many GPUs.
int job_count(int asked, size_t gpus = 1);
inline constexpr i64 kMeasuringTopk = 10;
inline constexpr i64 kOfflineTopk = 2;  // nothing is compared, so a spare for a kernel that spills is enough

// Counts and limits that are given must be positive.
struct SearchOptions {
  std::string executable;  // run to start each worker; see search/workers.hpp
  std::optional<CubinCache> cache;
  // The database that `run` will be given, if finished searches are to be looked for in it. It need not exist.
  std::filesystem::path history;
  bool retune = false;      // measure even what the database knows
  bool no_shipped = false;  // ignore configs/tuned/
  Regime regime;
  SpaceOptions space;
  std::string strategy = "model";  // one of strategy_names()
  std::optional<i64> topk;         // by default kMeasuringTopk, or kOfflineTopk
  // The estimated time of the model that the problems are from, or 0. Without `topk`, a problem then gets fewer trials
  // the less of that time it takes, so that many stay quick.
  double whole_us = 0;
  // How often each problem runs in the user's workload; empty for once each.
  std::vector<i64> counts;
  // For each problem, configurations of another database, best first; or empty. The first `topk` (by default
  // kMeasuringTopk) that fit are tried before all else.
  std::vector<std::vector<Config>> old_leaders;
  // Budgets for the whole search, which its problems share as they share the workload's time. Time runs on until a
  // problem has a winner.
  std::optional<i64> trials;
  std::optional<double> time_limit_s;
  GpuList gpus;
  int idle_processes = 0;  // on each GPU, which are no disturbance
  bool offline = false;
  std::string target = kDefaultTarget;  // the GPU that an offline search ranks for
  int arch = 0;                         // an older architecture to write kernels for, such as 80; 0 for the GPU's own
  int jobs = 0;                         // compile workers, for all GPUs together; 0 for one on each core, up to a limit
  std::uint64_t seed = 0;               // of the test data, and of the strategy
  std::function<bool()> interrupted = [] { return false; };  // asked many times a second, maybe on several threads

  i64 topk_or_default(bool measuring) const { return topk.value_or(measuring ? kMeasuringTopk : kOfflineTopk); }
};

struct SearchResult {
  Problem problem;
  i64 space_size = 0;  // valid configurations
  // This search's trials, best first: the final round by latency, the other measured ones by latency, unmeasured ones
  // in predicted order, then failures. The final round may include winners of earlier searches.
  std::vector<Trial> trials;
  double seconds = 0;
  bool interrupted = false;
  i64 reused = 0;                 // how many of the trials are earlier searches'
  i64 newly_stale = 0;            // earlier trials that a change of templates or compiler has outdated
  bool finished_before = false;   // nothing was tried, and the trials are the stored winner and plain winner
  std::string shipped_origin{};   // where the shipped configurations that it started from were measured, if any
  i64 old_leaders = 0;            // how many of them it started from
  std::string shipped_refusal{};  // why the compiler ruled out the shipped winner, if it did
};

struct SearchProgress {
  size_t problem = 0;  // its place in the list given to the search
  i64 done = 0;
  i64 expected = 0;  // an estimate, at least `done`
  std::optional<double> best_ms{};
};

// It hears of one problem after another, in their order. The calls may come from other threads, one at a
// time.
class SearchObserver {
 public:
  virtual ~SearchObserver() = default;
  // `index` is the problem's place in the list given to the search.
  virtual void problem_started(size_t index) = 0;
  virtual void trial_stored(const Trial& trial, const SearchProgress& progress) = 0;
  virtual void problem_finished(size_t index, const SearchResult& result) = 0;
};

// Tunes a list of problems with one set of workers. Each GPU takes one problem at a time, or two small ones;
// several GPUs share those that are too few to go round.
class Search {
 public:
  // Starts the workers, finds the GPUs and lists the spaces, as far as unfinished problems need them. Every BadInput is
  // thrown from here, so open the database afterwards.
  Search(const std::vector<Problem>& problems, SearchOptions options);
  ~Search();

  const Device& device() const;
  const std::vector<int>& gpus() const;  // none offline
  // Why nothing can be measured, such as "no NVIDIA driver is installed". Empty when a GPU is in use.
  const std::string& offline_reason() const;

  // Commits each trial as it ends. An interruption ends the list early, and marks the results that it cut short. If all
  // of a problem's candidates fail, the other problems are still tuned, and then an Error gives the commonest reason.
  std::vector<SearchResult> run(Database& database, SearchObserver& observer);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace convtune
