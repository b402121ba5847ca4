#pragma once

#include <cstdint>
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

  // More candidates, the most wanted first, and none twice. It is asked again and again, while `pending` earlier
  // proposals are still on their way; `timings` only grows. The search ends when nothing is pending or proposed.
  virtual std::vector<size_t> propose(const std::vector<Timing>& timings, size_t pending) = 0;
  // About how many more it will propose.
  virtual size_t still_to_propose() const = 0;
  // Some that it will propose whatever the times turn out to be.
  virtual std::vector<size_t> foreseen() const { return {}; }
};

struct StrategyOptions {
  i64 topk = 1;
  bool measuring = true;        // if not, `model` proposes only its first round
  bool has_budget = false;      // if not, `random` and `evolution` stop after kDrawsForEachTopk * topk candidates
  bool is_one_of_many = false;  // `model` then tries fewer candidates
  std::uint64_t seed = 0;
  size_t at_once = 1;  // how many candidates can be compiled side by side
  double roofline_us = 0;
  std::vector<size_t> inherited{};  // winners of similar problems, for the first round of `model`
  std::vector<size_t> shipped{};    // this problem's own, which `model` proposes before all else
};

inline constexpr i64 kDrawsForEachTopk = 10;

// The candidates must outlive the strategy. It and the next throw BadInput unless the name is in strategy_names().
std::unique_ptr<Strategy> make_strategy(const std::string& name, const std::vector<Candidate>& candidates,
                                        const StrategyOptions& options);
// The space that the strategy draws from, which for `random` and `evolution` has longer shortlists.
SpaceOptions space_for_strategy(const std::string& name, SpaceOptions space);

std::vector<std::string> strategy_names();

// How many parameters of `one` are absent from `other`, or have another value there.
size_t differing_parameters(const Config& one, const Config& other);

}  // namespace convtune
