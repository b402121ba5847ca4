#include "search/random_strategies.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

namespace convtune {
namespace {

constexpr size_t kGeneration = 16;
constexpr size_t kParents = 8;
// Of every so many children, one is drawn at random to find other regions, and one is bred from plain kernels.
constexpr size_t kLitter = 8;

// The standard's distributions and shuffle differ between libraries, and a seed must mean the same everywhere.
size_t below(std::mt19937_64& engine, size_t count) { return engine() % count; }

std::vector<size_t> random_order(const std::vector<Candidate>& candidates, std::mt19937_64& engine) {
  std::vector<size_t> order(candidates.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t left = order.size(); left > 1; --left) std::swap(order[left - 1], order[below(engine, left)]);
  auto next = order.begin();
  for (const Tier tier : kTiers) {
    const auto first =
        std::find_if(next, order.end(), [&](size_t index) { return narrowest_tier(candidates[index]) == tier; });
    if (first != order.end()) std::iter_swap(next++, first);
  }
  return order;
}

}  // namespace

RandomStrategy::RandomStrategy(const std::vector<Candidate>& candidates, size_t draws, std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  order_ = random_order(candidates, engine);
  order_.resize(std::min(draws, order_.size()));
}

std::vector<size_t> RandomStrategy::propose(const std::vector<Timing>& /*timings*/, size_t /*pending*/) {
  return std::exchange(order_, {});
}

EvolutionStrategy::EvolutionStrategy(const std::vector<Candidate>& candidates, size_t draws, std::uint64_t seed)
    : candidates_(candidates),
      engine_(seed),
      untried_(random_order(candidates, engine_)),
      draws_left_(std::min(draws, candidates.size())) {}

std::vector<size_t> EvolutionStrategy::propose(const std::vector<Timing>& timings, size_t pending) {
  if (pending > 0) return {};
  std::vector<Timing> fastest_first = timings;
  std::sort(fastest_first.begin(), fastest_first.end(), [](const Timing& a, const Timing& b) {
    return std::tie(a.latency_ms, a.candidate) < std::tie(b.latency_ms, b.candidate);
  });
  std::vector<size_t> generation;
  for (; generation.size() < kGeneration && draws_left_ > 0; --draws_left_) {
    const size_t turn = generation.size() % kLitter;
    const size_t place = turn == kLitter - 1 ? 0 : breed(fastest_first, turn == kLitter / 2 ? Tier::plain : Tier::any);
    generation.push_back(untried_[place]);
    untried_.erase(untried_.begin() + static_cast<std::ptrdiff_t>(place));
  }
  return generation;
}

size_t EvolutionStrategy::breed(const std::vector<Timing>& fastest_first, Tier tier) {
  std::vector<const Candidate*> parents;
  for (const Timing& timing : fastest_first) {
    const Candidate& candidate = candidates_[timing.candidate];
    if (parents.size() < kParents && in_tier(candidate, tier)) parents.push_back(&candidate);
  }
  if (parents.empty()) return 0;
  const auto faster_of_two = [&] {
    const size_t one = below(engine_, parents.size());
    return parents[std::min(one, below(engine_, parents.size()))];
  };
  const Candidate& parent = *faster_of_two();
  std::erase_if(parents, [&](const Candidate* other) { return other->family != parent.family; });
  // The cross is often invalid or tried already, and moving to the nearest untried candidate is its mutation.
  return nearest_untried(crossed(parent.config, faster_of_two()->config), parent.family, tier);
}

Config EvolutionStrategy::crossed(const Config& parent, const Config& mate) {
  Config child = parent;
  for (const auto& [name, value] : mate.entries()) {
    if (below(engine_, 2) == 0) child.set(name, value);
  }
  return child;
}

size_t EvolutionStrategy::nearest_untried(const Config& wanted, const std::string& family, Tier tier) const {
  size_t nearest = 0;
  size_t least = std::numeric_limits<size_t>::max();
  for (size_t place = 0; place < untried_.size() && least > 0; ++place) {
    const Candidate& candidate = candidates_[untried_[place]];
    if (candidate.family != family || !in_tier(candidate, tier)) continue;
    const size_t distance = differing_parameters(wanted, candidate.config);
    if (distance >= least) continue;
    least = distance;
    nearest = place;
  }
  return nearest;
}

}  // namespace convtune
