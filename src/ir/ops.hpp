#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "support/integers.hpp"

namespace convtune {

// What one node of an Expr does. Values are reals or 64-bit integers, and a condition is the integer 0 or 1.
enum class Op : std::uint8_t {
  // These carry numbers of their own, which Expr describes.
  real,
  linear,
  axis,
  variable,
  floor_div,
  modulo,
  load,
  read,
  // Real to real. `round` takes ties to even.
  abs,
  exp,
  expm1,
  log,
  log1p,
  sqrt,
  rsqrt,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  gelu,
  floor,
  ceil,
  round,
  // Two reals to a real, or two integers to an integer. min and max keep a NaN. Integer division truncates, and
  // gives 0 for a zero divisor. Sums of integers are `linear` nodes.
  add,
  sub,
  mul,
  div,
  pow,
  min,
  max,
  // To a condition.
  less,
  less_equal,
  equal,
  both,
  either,
  select,  // (condition, value if it holds, value if not)
  to_real,
  to_integer,  // truncates and saturates; NaN gives 0
  // Over all the reduced axes of the loop nest or node that holds the expression.
  sum,
  maximum,
  minimum,
  variance,  // the mean squared distance from the mean
  argmax,    // (value, position): the lowest position among those of the largest value. A NaN is the largest.
};

std::string_view to_string(Op op);
std::optional<Op> op_named(std::string_view name);

constexpr bool is_real_function(Op op) { return op >= Op::abs && op <= Op::round; }
constexpr bool is_arithmetic(Op op) { return op >= Op::add && op <= Op::max; }
constexpr bool is_comparison(Op op) { return op >= Op::less && op <= Op::equal; }
constexpr bool is_reduction(Op op) { return op >= Op::sum; }

// What the operations mean. Each takes the functions, arithmetic and comparisons that apply to its kind of number,
// and ignores `b` for a function.
double compute_real(Op op, double a, double b = 0);
i64 compute_integer(Op op, i64 a, i64 b);
i64 truncate_to_integer(double value);

}  // namespace convtune
