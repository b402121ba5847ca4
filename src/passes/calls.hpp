#pragma once

#include <optional>
#include <vector>

#include "passes/precision.hpp"
#include "plan/launch_plan.hpp"
#include "problem/problem.hpp"

namespace convtune {

// What a node::Call computes. Its node's inputs and its own value have their axes in the order of the kernel's memory,
// such as [N][H][W][C], and the problem takes them to be dense.
struct KernelCall {
  Problem problem;
  std::vector<Buffer> inputs;                   // for each of the node's
  std::vector<Buffer> outputs = {Buffer::out};  // by node::Call::result
  std::vector<ValueId> covers{};                // in the imported graph, each layer's product and result
};

struct GraphWithCalls {
  TracedGraph traced;
  std::vector<KernelCall> calls;
};

// Replaces each product, with its epilogue, by a Call between views. Weights become constant nodes that are in the
// kernel's layout and type.
GraphWithCalls with_products(GraphWithCalls given, const Precision& precision);

// Whether its kernel is so brief that starting and ending it are much of its time.
bool is_short(const Problem& problem);

// The problem with one tensor at these strides, or nothing if its kernels cannot address that.
std::optional<Problem> with_strides(Problem problem, Buffer buffer, const TensorType& type, const Strides& strides);

}  // namespace convtune
