#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/compile_pool.hpp"
#include "gpu/owners.hpp"
#include "ir/graph.hpp"
#include "space/device.hpp"

namespace convtune {

// Of a real tensor, after any rounding.
struct NodeStatistics {
  double largest = 0;  // magnitude, among the finite elements
  double rms = 0;      // the root mean square of those
  bool all_finite = true;
};

struct ReferenceOptions {
  // Empty, or for each node the real type to which its values are rounded. Those of integer nodes are ignored.
  std::vector<DataType> round_to{};
  bool tf32_products = false;  // round the operands of convolutions and matrix products to tf32
  // The elements to fetch, as offsets in C order.
  std::map<ValueId, std::vector<i64>> samples{};
};

// Reals are f32, and integers have their nodes' types.
struct ReferenceResult {
  std::vector<HostTensor> outputs;
  // For each node. Integer nodes have none, nor do those that no output or sample needs, which are not computed.
  std::vector<std::optional<NodeStatistics>> statistics;
  std::map<ValueId, HostTensor> samples;
};

// Runs a graph on the GPU as it stands: node by node, in f32, with the naive kernels. An engine is held to this.
// It needs a current context, and holds device memory for tensors only during a run.
class GraphReference {
 public:
  // Compiles the kernels that the outputs need, as that client of the pool. The graph and the pool must outlive it.
  GraphReference(const Graph& graph, Device device, CompilePool& pool, size_t client = 0);

  // The inputs are in the graph's order. Throws BadInput unless they have their nodes' types.
  ReferenceResult run(const std::vector<HostTensor>& inputs, const ReferenceOptions& options = {});

 private:
  // A ReferenceKernel, with its source in `modules_`.
  struct Step {
    const std::optional<Module>* module;
    i64 blocks;
    std::vector<ValueId> inputs;
    i64 first_output;
    i64 slices;
    std::vector<i64> sizes;
  };

  class Run;

  void load_kernels(const std::vector<ValueId>& wanted);

  const Graph& graph_;
  Device device_;
  CompilePool& pool_;
  size_t client_;
  std::unordered_map<std::string, std::optional<Module>> modules_;  // by source
  const std::optional<Module>* node_kernels_;
  std::map<ValueId, std::vector<Step>> steps_;
};

}  // namespace convtune
