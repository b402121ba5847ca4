#pragma once

#include <optional>
#include <vector>

#include "ir/graph.hpp"
#include "problem/product_problem.hpp"

namespace convtune {

// A Convolution or a MatMul with the nodes after it that its kernel's epilogue computes:
//
//   result = formula(alpha * product * scale + bias, residual)
//
// If the result holds levels, the residual does too, and the store rounds. Every expression here is by the product's
// axes.
struct FusedProduct {
  ValueId product = 0;
  std::vector<ValueId> folded{};  // in order; the last is the result, and only it is used elsewhere
  Exprs result_index{};           // where each of the product's elements lands in the result
  Exprs source_index{};           // the reverse, by the result's axes
  Epilogue epilogue{.bias = false, .activation = Activation::none};
  std::optional<Expr> scale{}, bias{};  // they vary only with the output channel
  std::optional<Expr> residual{};       // a load

  ValueId result() const { return folded.empty() ? product : folded.back(); }
};

enum class Folding {
  // What a per-layer library can offer: named activations, no change of the elements' order, and a scale only where it
  // can go into constant weights. Only the product's own node can give it a bias that is no constant, or a beta.
  named,
  any,
};

// One for each product that is neither dead nor constant, in the graph's order. Of two products that meet in a sum, the
// first takes it. No epilogue takes a node that is marked in `kept`.
std::vector<FusedProduct> fuse_epilogues(const Graph& graph, Folding folding, std::vector<bool> kept = {});

// Axis 1 of a convolution's output, and the last of a MatMul's.
size_t channel_axis_of(const Node& product);

}  // namespace convtune
