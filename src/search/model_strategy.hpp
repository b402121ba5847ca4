#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "search/strategy.hpp"
#include "search/surrogate.hpp"
#include "search/tier.hpp"

namespace convtune {

// How many candidates each part of a model search takes. One candidate can count towards several tiers.
struct Quotas {
  size_t any = 0;
  size_t plain = 0;
  size_t portable = 0;
  size_t inherited = 0;
  size_t refinements = 0;
  size_t persistence = 0;    // more refinements, for as long as the leader is far from the roofline
  size_t timings_first = 0;  // no refinement is chosen before so many times are known
  double family_ratio =
      std::numeric_limits<double>::infinity();  // a family that is predicted so much slower is not tried
};

Quotas measuring_quotas(i64 topk);
// For one of a model's many kernels, where compiling candidates is most of the wait.
Quotas sparing_quotas(i64 topk);
Quotas offline_quotas(i64 topk);

// Measures the best predictions. Then, as times come in, it takes the candidates of which they leave the most to hope.
class ModelStrategy : public Strategy {
 public:
  ModelStrategy(const std::vector<Candidate>& candidates, const Quotas& quotas, const StrategyOptions& options = {});

  std::vector<size_t> propose(const std::vector<Timing>& timings, size_t pending) override;
  size_t still_to_propose() const override;
  std::vector<size_t> foreseen() const override { return unproposed_; }

 private:
  using Queue = std::vector<size_t>;

  void choose_first_round(const Queue& inherited);
  // The candidates of a tier, in one queue for each family whose best prediction is within `ratio` of the tier's.
  std::vector<Queue> family_queues(Tier tier, double ratio) const;
  // Takes from the queues in turn, until `count` different candidates have been met.
  void take_in_turn(const std::vector<Queue>& queues, size_t count);
  void take(size_t candidate);
  bool is_far_from_roofline() const { return leader_ms_ > good_enough_ms_; }
  size_t refinements_left() const;
  // None if no untried candidate can hope for less than `least_ms`.
  std::optional<size_t> most_hopeful(const std::vector<Timing>& timings, double least_ms);

  const std::vector<Candidate>& candidates_;
  Quotas quotas_;
  size_t at_once_;
  double good_enough_ms_;
  std::optional<double> leader_ms_;
  size_t refined_ = 0;
  std::vector<bool> chosen_;
  std::vector<size_t> taken_, unproposed_;
  Surrogate surrogate_;
  size_t expected_ = 0, learnt_ = 0;  // how many of the taken, and of the timings, it has been told
};

}  // namespace convtune
