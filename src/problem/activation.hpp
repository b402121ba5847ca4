#pragma once

#include <optional>

#include "ir/expr.hpp"

namespace convtune {

// The activations that have a name in flags and keys. Each is just a formula to the kernels.
enum class Activation { none, relu, relu6, leaky_relu, silu, gelu, gelu_tanh, hardswish, sigmoid };

// `slope` is that of leaky_relu.
Expr activate(Activation activation, const Expr& x, double slope = 0);

struct NamedActivation {
  Activation activation = Activation::none;
  float slope = 0;
};

// The activation that a formula of variable(0) spells out, if there is one. Its constants may have been rounded with
// this relative error.
std::optional<NamedActivation> recognise_activation(const Expr& formula, double rounding);

// The most that a formula of variable(0) and variable(1) magnifies an error in either, for values of the size that
// kernels are checked on. Nothing if it is not continuous, or not finite there: no tolerance would then be fair.
std::optional<double> steepest_slope(const Expr& formula);

// The formula without its roundings to whole numbers. Only an epilogue of s8 sums may have those, since they are exact.
Expr without_rounding(const Expr& formula);

// y + n in place of round(y) + n, for a whole number n. Stored as s8, the two differ only where y is a tie.
Expr without_last_rounding(const Expr& formula);

}  // namespace convtune
