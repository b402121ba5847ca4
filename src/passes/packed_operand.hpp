#pragma once

#include <optional>

#include "passes/rebuilder.hpp"
#include "problem/product_problem.hpp"

namespace convtune {

struct PackedOperand {
  PackedWeights format;
  ValueId bytes = 0;  // a constant node
};

// A GEMM's B in packed form, if the model dequantises it from 4 bits or fewer and the GEMM has so few rows that reading
// B is most of its time. `weight` is an expression of the rebuilder's new graph, by the axes [1][N][K].
std::optional<PackedOperand> packed_operand(const ProductProblem& problem, const Expr& weight, Rebuilder& rebuilder);

}  // namespace convtune
