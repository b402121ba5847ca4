#include "cli/batches.hpp"

#include <fmt/core.h>

#include <limits>
#include <set>

#include "space/space.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {

std::vector<i64> parse_batches(const std::string& list) {
  constexpr i64 kLargest = std::numeric_limits<int>::max();
  constexpr size_t kMostBuckets = 256;
  std::set<i64> batches;
  for (const std::string& word : split(list, ',')) {
    const std::optional<i64> batch = parse_integer(trimmed(word));
    if (!batch || *batch < 1 || *batch > kLargest) {
      throw BadInput(
          fmt::format("--batches has '{}'. Give whole numbers from 1 to {}, as in 1,8,32,128.", word, kLargest));
    }
    batches.insert(*batch);
  }
  if (batches.empty() || batches.size() > kMostBuckets) {
    throw BadInput(fmt::format("--batches has {} sizes. Give 1 to {}.", batches.size(), kMostBuckets));
  }
  return {batches.begin(), batches.end()};
}

std::vector<Layer> at_each_batch(const std::vector<Layer>& layers, const std::vector<i64>& batches) {
  if (batches.empty()) return layers;
  std::vector<Layer> resized;
  for (Layer layer : layers) {
    require_dynamic_batch(layer.problem);
    for (const i64 batch : batches) {
      layer.problem.batch = batch;
      check(layer.problem);
      resized.push_back(layer);
    }
  }
  return resized;
}

}  // namespace convtune
