#include "plan/memory_plan.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace convtune {
namespace {

// Each in turn takes the lowest gap that is free for its whole lifetime.
MemoryPlan first_fit(const std::vector<Lifetime>& lifetimes, const std::vector<size_t>& order) {
  MemoryPlan plan{.offsets = std::vector<i64>(lifetimes.size())};
  std::vector<std::vector<size_t>> placed_at_step;
  for (const size_t index : order) {
    const Lifetime& lifetime = lifetimes[index];
    placed_at_step.resize(std::max(placed_at_step.size(), lifetime.last_step + 1));
    std::vector<std::pair<i64, i64>> taken;
    for (size_t step = lifetime.first_step; step <= lifetime.last_step; ++step) {
      for (const size_t other : placed_at_step[step]) {
        if (step == std::max(lifetime.first_step, lifetimes[other].first_step)) {
          taken.emplace_back(plan.offsets[other], lifetimes[other].bytes);
        }
      }
      placed_at_step[step].push_back(index);
    }
    std::ranges::sort(taken);
    i64& offset = plan.offsets[index];
    for (const auto& [start, bytes] : taken) {
      if (offset + lifetime.bytes <= start) break;
      offset = std::max(offset, round_up(start + bytes, kArenaAlignment));
    }
    plan.bytes = std::max(plan.bytes, offset + lifetime.bytes);
  }
  return plan;
}

}  // namespace

std::vector<i64> live_bytes(const std::vector<Lifetime>& lifetimes) {
  std::vector<i64> changes(1);
  for (const Lifetime& lifetime : lifetimes) {
    changes.resize(std::max(changes.size(), lifetime.last_step + 2));
    changes[lifetime.first_step] += lifetime.bytes;
    changes[lifetime.last_step + 1] -= lifetime.bytes;
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

MemoryPlan plan_memory(const std::vector<Lifetime>& lifetimes) {
  const auto plan_by = [&](auto priority) {
    std::vector<size_t> order(lifetimes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater<>(), [&](size_t index) { return priority(lifetimes[index]); });
    return first_fit(lifetimes, order);
  };
  // Largest first is usually best. Long lifetimes first suits networks with skip connections.
  const auto steps = [](const Lifetime& lifetime) {
    return static_cast<double>(lifetime.last_step - lifetime.first_step + 1);
  };
  MemoryPlan plan =
      std::min({plan_by([](const Lifetime& each) { return each.bytes; }), plan_by(steps),
                plan_by([&](const Lifetime& each) { return steps(each) * static_cast<double>(each.bytes); })},
               [](const MemoryPlan& a, const MemoryPlan& b) { return a.bytes < b.bytes; });
  plan.most_live_bytes = std::ranges::max(live_bytes(lifetimes));
  return plan;
}

}  // namespace convtune
