#pragma once

#include <string>
#include <vector>

#include "ir/graph.hpp"

namespace convtune {

// One launch that computes a node, or a part of it, from dense tensors whose reals are f32.
struct ReferenceKernel {
  std::string source;  // needs templates/check/hardware.cuh in front
  i64 blocks = 1;
  std::vector<ValueId> inputs{};
  i64 first_output = 0;  // the element at which its output pointer starts
  // A product may be summed in slices, each as large as the output, which a second kernel adds into the first.
  i64 slices = 1;
  std::vector<i64> sizes{};  // a product's check_sizes
};

// The naive kernel of a Compute, one for each piece of a Concat, or the reference sums of a product. There are none for
// an input, a constant or an empty tensor.
std::vector<ReferenceKernel> reference_kernels_for(const Graph& graph, ValueId id);

// templates/check/nodes.cuh, which serves every node. It too needs hardware.cuh.
std::string node_kernels_source();

}  // namespace convtune
