#pragma once

#include <string>
#include <vector>

#include "problem/workload.hpp"

namespace convtune {

// The sizes that --batches lists, from the smallest and each once. Throws BadInput.
std::vector<i64> parse_batches(const std::string& list);

// Each layer at each of the batches, or as it is if there are none. Throws BadInput for one that cannot be dynamic.
std::vector<Layer> at_each_batch(const std::vector<Layer>& layers, const std::vector<i64>& batches);

}  // namespace convtune
