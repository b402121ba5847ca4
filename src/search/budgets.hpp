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

// Divides a command's budgets among its problems as they divide the workload's time. The problems take their turns in
// order, and what one leaves goes to the rest. The clock starts when this is made.
class Budgets {
 public:
  Budgets(const std::vector<Problem>& problems, const SearchOptions& options);

  double share_of_all(size_t index) const { return share_from(0, index); }
  // Time for a final round is set aside if `leader`, the best prediction, is given.
  Budget of(size_t index, const Candidate* leader = nullptr) const;
  void spend(size_t trials) { trials_spent_ += static_cast<i64>(trials); }

 private:
  double share_from(size_t first, size_t index) const;

  std::vector<double> workload_us_;
  std::optional<i64> trials_;
  std::optional<double> time_limit_s_;
  i64 trials_spent_ = 0;
  Clock::time_point began_ = Clock::now();
};

}  // namespace convtune
