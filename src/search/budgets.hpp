#pragma once

#include <optional>
#include <vector>

#include "search/search.hpp"
#include "support/process.hpp"

namespace convtune {

struct Budget {
  std::optional<size_t> trials;
  std::optional<Seconds> time;
};

// A rough time on a typical GPU. It is not for the GPU in use, since a finished search must be recognised before the
// driver has started.
double estimated_us(const Problem& problem);

// Divides a command's budgets among its problems as they divide the workload's time. What one leaves goes to those
// that have yet to start. The clock starts when this is made.
class Budgets {
 public:
  Budgets(const std::vector<Problem>& problems, const SearchOptions& options);

  // So many problems are tuned at once, each of which may run until the time limit.
  void run_side_by_side(size_t problems) { side_by_side_ = problems; }

  double share_of_all(size_t index) const;
  double workload_us(size_t index) const { return accounts_[index].workload_us; }
  // The trials that a problem would get if it started now.
  std::optional<size_t> trials_of(size_t index) const;
  // The budget is the problem's own until it finishes. Time for a final round is set aside if `leader`, the best
  // prediction, is given.
  Budget start(size_t index, const Candidate* leader);
  void finish(size_t index, size_t trials);

 private:
  struct Account {
    double workload_us = 0;
    bool waiting = true;
    i64 trials = 0;  // granted while it runs, and then spent
    Seconds due{0};  // on this clock, while it runs
  };

  double share_of_waiting(size_t index) const;

  std::vector<Account> accounts_;
  std::optional<i64> trials_;
  std::optional<double> time_limit_s_;
  size_t side_by_side_ = 1;
  Clock::time_point began_ = Clock::now();
};

}  // namespace convtune
