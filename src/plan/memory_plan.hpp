#pragma once

#include <cstddef>
#include <vector>

#include "support/integers.hpp"

namespace convtune {

// Memory that is in use from one step to another, both included.
struct Lifetime {
  i64 bytes = 0;
  size_t first_step = 0, last_step = 0;
};

struct MemoryPlan {
  std::vector<i64> offsets;  // for each lifetime
  i64 bytes = 0;
  i64 most_live_bytes = 0;  // no plan could be smaller
};

inline constexpr i64 kArenaAlignment = 256;

// The bytes in use at each step, and then 0.
std::vector<i64> live_bytes(const std::vector<Lifetime>& lifetimes);

// Packs them into one arena, in which two that are never in use together may overlap.
MemoryPlan plan_memory(const std::vector<Lifetime>& lifetimes);

}  // namespace convtune
