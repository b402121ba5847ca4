#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "problem/npy.hpp"
#include "problem/workload.hpp"

namespace convtune {

// A Conv, ConvTranspose, Gemm or MatMul with the nodes folded into it: one call of a kernel.
struct ModelNode {
  Layer layer;                      // named as read_workload names it, and unlike any other
  std::vector<std::string> folded;  // the other nodes that the call replaces
  // The names of the model's values that the call reads and writes; empty where it has no such argument.
  std::string input, residual, output;
  // The call's `b` and `bias`, folded, in the kernel's layout and type. Where the model computes one at run time, the
  // name of that value stands in its place.
  std::optional<HostTensor> weights, bias;
  std::string weights_input, bias_input;
};

bool is_onnx_model(const std::filesystem::path& path);

// The layers of read_workload, in an order in which they can run. Throws BadInput, also for flags under which the
// layers would no longer compute the model.
std::vector<ModelNode> read_model_nodes(const std::filesystem::path& path, const ProblemFlags& overrides);

}  // namespace convtune
