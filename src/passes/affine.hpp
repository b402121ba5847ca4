#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "ir/expr.hpp"

namespace convtune {

// scale * variable(0) + bias + residual_factor * variable(1). Each part may be absent.
struct Affine {
  std::optional<Expr> scale{}, bias{}, residual_factor{};

  bool is_bias() const { return !scale && !residual_factor; }
};

// For each node of the expression, that form if it has one in which the parts vary only along these axes.
std::unordered_map<Expr, std::optional<Affine>> affine_forms(const Expr& value, std::uint64_t axes);

// Whether a formula is short and gentle enough to run beside the tensor cores, and for a tolerance to judge it.
bool suits_product_kernel(const Expr& formula);

}  // namespace convtune
