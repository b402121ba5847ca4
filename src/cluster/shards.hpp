#pragma once

#include <string>
#include <vector>

#include "problem/problem.hpp"

namespace convtune {

inline constexpr int kMostShards = 10'000;

struct Shard {
  int index = 0;
  int count = 1;
};

// Reads I/N. Throws BadInput.
Shard parse_shard(const std::string& text);

// The places, in rising order, of the shard's part of these distinct problems. The parts differ by at most one
// problem, and depend on the set of problems alone: not on their order, the machine or a database.
std::vector<size_t> places_in_shard(const std::vector<Problem>& problems, Shard shard);

}  // namespace convtune
