#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "codegen/compile_pool.hpp"
#include "profiler/remote_profiler.hpp"
#include "search/budgets.hpp"
#include "search/history.hpp"
#include "search/search.hpp"
#include "search/strategy.hpp"
#include "store/database.hpp"

namespace convtune {

// What a pipeline works with.
struct Workshop {
  const Device& device;
  CompilePool& compilers;
  std::vector<RemoteProfiler*> gpus;  // none offline; the first holds the final round
  Database& database;
  SearchObserver& observer;
  const std::function<bool()>& interrupted;
  Regime regime;
  std::function<void()> use_spare_compilers;  // called, maybe often, when this problem will not need them all
  size_t client = 0;                          // of the compilers
  size_t problem = 0;                         // for SearchProgress
};

// Takes one problem's candidates from the strategy, through the compilers and the GPU, into the database. The compilers
// work ahead of the GPU, and a trial is committed while the GPU is busy with the next.
class Pipeline {
 public:
  // `search` is the id that the database gave. The GPUs must have been told to prepare this problem.
  // A known candidate takes its stored result, and runs again only if it reaches a final round.
  Pipeline(const Workshop& workshop, i64 search, const Problem& problem, const std::vector<Candidate>& candidates,
           KnownTrials known);

  // Throws Interrupted, with every trial that had ended stored.
  void run(Strategy& strategy, const Budget& budget);

  std::vector<Trial> stored_trials() const;
  size_t reused_trials() const { return reused_.size(); }

 private:
  struct Kernel {
    Program program;
    Executable executable;
    double expected_ms = 0;
  };

  void explore(Strategy& strategy, const Budget& budget);
  // The earlier winners, which the final round will add, count against the budget too.
  bool has_room_for(size_t candidate, size_t most_trials) const;
  // Whether earlier final rounds have already chosen among these trials.
  bool is_decided() const;
  void final_round();
  // Makes the leaders and the earlier winners trials of this search, and returns their places.
  std::set<size_t> gather_finalists();

  void start_candidate(size_t candidate);
  // The place of the trial's program, and whether it is new.
  std::pair<size_t, bool> enter(Trial trial);
  void reuse(size_t place, const KnownTrial& known);
  void compile(size_t place, Program program, double expected_ms);
  void compile_again(size_t place, Program program);
  // Does one piece of work, or waits a moment for a compiler. `gpu` is the first of Workshop::gpus that is idle.
  void advance(size_t gpu = 0);
  bool is_handicapped_due() const;
  void accept(CompilePool::Result compiled, size_t gpu);
  void measure(size_t place, size_t gpu);
  void end_trial(size_t place);
  void take_result(const Trial& trial);
  void store_ended_trial();
  void release_beaten_kernels();

  Workshop workshop_;
  i64 search_;
  const Problem& problem_;
  const std::vector<Candidate>& candidates_;
  KnownTrials known_;
  std::vector<TrialProgram> earlier_winners_;

  // One entry for each distinct program. A trial's id is 0 until it is stored.
  std::vector<Trial> trials_;
  std::map<std::string, size_t> place_of_hash_;
  std::map<size_t, Kernel> kernels_;  // by place; only those on their way, or that may reach the final round
  std::set<size_t> reused_;           // the places of earlier searches' trials

  size_t compiling_ = 0;
  std::deque<size_t> handicapped_;  // compiled, but measured only when there is nothing else
  std::optional<size_t> unstored_;
  std::vector<Timing> timings_;
  bool has_result_ = false;
  bool awaits_first_choice_ = false;  // from a compiler
  SearchProgress progress_{.problem = workshop_.problem};
};

}  // namespace convtune
