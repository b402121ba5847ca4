#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace convtune {

// The sample for a graph whose sizes vary, at other sizes. Each axis that varies is cut short or repeated.
std::vector<std::optional<HostTensor>> resized_sample(const Graph& graph, std::vector<std::optional<HostTensor>> sample,
                                                      const SizeValues& values);

// A tensor for each of the graph's inputs: the one that is given, or else random data. Reals are normal, bytes take
// their whole range, and other integers are 0 or 1, which suits both indices and masks.
std::vector<HostTensor> sample_inputs(const Graph& graph, const std::vector<std::optional<HostTensor>>& given,
                                      std::uint64_t seed);

}  // namespace convtune
