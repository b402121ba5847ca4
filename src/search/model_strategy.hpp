#pragma once

#include <vector>

#include "search/strategy.hpp"
#include "search/tier.hpp"

namespace convtune {

// How many candidates each part of a model search takes. One candidate can count towards several tiers.
struct Quotas {
  size_t any = 0;
  size_t plain = 0;
  size_t portable = 0;
  size_t any_neighbours = 0;
  size_t plain_neighbours = 0;
};

Quotas measuring_quotas(i64 topk);
Quotas offline_quotas(i64 topk);

// Measures the best predictions, then untried neighbours of those that turned out fastest.
class ModelStrategy : public Strategy {
 public:
  ModelStrategy(const std::vector<Candidate>& candidates, const Quotas& quotas,
                const std::vector<size_t>& inherited = {}, const std::vector<size_t>& shipped = {});

  std::vector<size_t> propose(const std::vector<Timing>& timings, size_t pending) override;
  size_t still_to_propose() const override;

 private:
  using Queue = std::vector<size_t>;

  void choose_first_round(const Queue& inherited);
  // The candidates of a tier, in one queue for each family whose best prediction is within `ratio` of the tier's.
  std::vector<Queue> family_queues(Tier tier, double ratio) const;
  // The untried candidates of a tier, in one queue for each of its measured leaders, nearest first.
  std::vector<Queue> neighbour_queues(Tier tier, std::vector<Timing> timings) const;
  // Takes from the queues in turn, until `count` different candidates have been met.
  void take_in_turn(const std::vector<Queue>& queues, size_t count);

  const std::vector<Candidate>& candidates_;
  Quotas quotas_;
  std::vector<bool> chosen_;
  std::vector<size_t> unproposed_;
  size_t first_round_size_ = 0;
  bool refined_ = false;
};

}  // namespace convtune
