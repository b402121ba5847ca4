#pragma once

#include <memory>
#include <string>
#include <vector>

#include "space/space.hpp"

namespace convtune {

// A candidate is named by its place in Space::candidates, which is its predicted rank.
struct Timing {
  size_t candidate = 0;
  double latency_ms = 0;
};

// Chooses what to measure. It knows nothing of budgets, workers or the database.
class Strategy {
 public:
  virtual ~Strategy() = default;

  // More candidates, the most wanted first, and none twice. It is asked again after every trial, while `pending`
  // earlier proposals are still on their way. The search ends when nothing is pending and nothing is proposed.
  virtual std::vector<size_t> propose(const std::vector<Timing>& timings, size_t pending) = 0;
  // About how many more it will propose.
  virtual size_t still_to_propose() const = 0;
};

// Throws BadInput unless the name is one of strategy_names(). The candidates must outlive the strategy.
// When nothing can be measured, `model` proposes only its first round.
std::unique_ptr<Strategy> make_strategy(const std::string& name, const std::vector<Candidate>& candidates, i64 topk,
                                        bool measuring);

std::vector<std::string> strategy_names();

}  // namespace convtune
