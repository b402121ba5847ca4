#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "search/strategy.hpp"
#include "search/tier.hpp"

namespace convtune {

// Candidates in a seeded random order. It starts with one of each tier, so that a short search serves every format.
class RandomStrategy : public Strategy {
 public:
  RandomStrategy(const std::vector<Candidate>& candidates, size_t draws, std::uint64_t seed);

  std::vector<size_t> propose(const std::vector<Timing>& timings, size_t pending) override;
  size_t still_to_propose() const override { return order_.size(); }

 private:
  std::vector<size_t> order_;
};

// A first generation as `random` draws it, then generations bred from the fastest so far. Each waits for the one
// before, so the order in which trials end changes nothing.
class EvolutionStrategy : public Strategy {
 public:
  EvolutionStrategy(const std::vector<Candidate>& candidates, size_t draws, std::uint64_t seed);

  std::vector<size_t> propose(const std::vector<Timing>& timings, size_t pending) override;
  size_t still_to_propose() const override { return draws_left_; }

 private:
  // The place in `untried_` of a child of the tier's leaders; 0, which is a random draw, if there is none.
  size_t breed(const std::vector<Timing>& fastest_first, Tier tier);
  Config crossed(const Config& parent, const Config& mate);
  // The place in `untried_` of the nearest candidate of the family and the tier, or 0.
  size_t nearest_untried(const Config& wanted, const std::string& family, Tier tier) const;

  const std::vector<Candidate>& candidates_;
  std::mt19937_64 engine_;
  std::vector<size_t> untried_;  // in random order
  size_t draws_left_;
};

}  // namespace convtune
