#include "cluster/shards.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {

Shard parse_shard(const std::string& text) {
  const std::vector<std::string> halves = split(text, '/');
  const i64 index = parse_integer(halves.front()).value_or(-1);
  const i64 count = parse_integer(halves.back()).value_or(0);
  if (halves.size() != 2 || index < 0 || index >= count || count > kMostShards) {
    throw BadInput(fmt::format("--shard '{}' is not I/N, with I from 0 to N - 1 and N up to {}. The first of 4 is 0/4.",
                               text, kMostShards));
  }
  return {static_cast<int>(index), static_cast<int>(count)};
}

// A search's time is mostly compiling, which costs about the same for any problem, and then timing, which grows with
// its size. So each round deals one problem to each shard: the largest to the shard that has least work so far.
std::vector<size_t> places_in_shard(const std::vector<Problem>& problems, Shard shard) {
  std::vector<std::tuple<double, std::string, size_t>> largest_first;
  for (size_t place = 0; place < problems.size(); ++place) {
    largest_first.emplace_back(problems[place].flops(), canonical_key(problems[place]), place);
  }
  std::ranges::sort(largest_first, std::greater());

  std::vector<std::pair<double, int>> loads(shard.count);  // work, and the shard that has it
  for (int index = 0; index < shard.count; ++index) loads[index].second = index;
  std::vector<size_t> places;
  for (size_t dealt = 0; dealt < largest_first.size(); ++dealt) {
    const size_t turn = dealt % loads.size();
    if (turn == 0) std::ranges::sort(loads);
    const auto& [flops, key, place] = largest_first[dealt];
    loads[turn].first += flops;
    if (loads[turn].second == shard.index) places.push_back(place);
  }
  std::ranges::sort(places);
  return places;
}

}  // namespace convtune
