#pragma once

#include <string>
#include <vector>

#include "problem/product_problem.hpp"

namespace convtune {

// What the reference computes: the problem itself, or one of the runtime's auxiliary kernels.
enum class Definition { product, max_pool, average_pool, to_nhwc };

// The depthwise layer that has an auxiliary kernel's tensors, windows and tolerances. `problem` is as convtune.h has
// it.
ProductProblem auxiliary_layer(Definition definition, ProductProblem problem);

// templates/check with the problem's types, epilogue and tile. It needs templates/check/hardware.cuh in front. With an
// auxiliary definition, the problem is its auxiliary_layer.
std::string portable_check_source(const ProductProblem& problem, Definition definition = Definition::product);
// What that source's variable `sizes` must hold.
std::vector<i64> check_sizes(const ProductProblem& problem);

// A CUDA function of two floats. It calls those of templates/check/formula.cuh, which have the operations' names.
std::string formula_function(std::string_view name, const Expr& formula);

}  // namespace convtune
