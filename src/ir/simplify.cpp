// The functions that build expressions. Real arithmetic is rewritten only where the value stays what it was, but for
// rounding and the sign of a zero.
#include <algorithm>
#include <cmath>

#include "ir/expr.hpp"
#include "ir/linear.hpp"

namespace convtune {
namespace {

Expr plain_node(Op op, Exprs args) { return Expr({.op = op, .args = std::move(args)}); }

Expr sum_of(const Expr& a, const Expr& b, Size factor) {
  Linear sum(a);
  sum.add(b, factor);
  return sum.expr();
}

bool never_exceeds(const Expr& a, const Expr& b) {
  if (a.range().most <= b.range().least) return true;
  return a.range().is_bounded() && b.range().is_bounded() && always_at_most(a.bounds().most, b.bounds().least);
}

Expr integer_operation(Op op, const Expr& a, const Expr& b) {
  if (op == Op::add || op == Op::sub) return sum_of(a, b, op == Op::add ? 1 : -1);
  const std::optional<Size> left = a.as_size();
  const std::optional<Size> right = b.as_size();
  if (a.as_integer() && b.as_integer()) return compute_integer(op, *left, *right);
  if (left && right && (op == Op::min || op == Op::max)) return op == Op::min ? min(*left, *right) : max(*left, *right);
  if (op == Op::mul && (left || right)) return sum_of(0, left ? b : a, left ? *left : *right);
  if (op == Op::div && right && right->least() > 0 && a.range().least >= 0) return floor_div(a, *right);
  if (op == Op::less) return integer_less(a, b);
  if (op == Op::less_equal) return 1 - integer_less(b, a);
  if (op == Op::equal && a == b) return 1;
  if (op == Op::equal && (a.range().most < b.range().least || b.range().most < a.range().least)) return 0;
  const bool takes_least = op == Op::min || op == Op::both;
  if (takes_least || op == Op::max || op == Op::either) {
    if (a == b || never_exceeds(a, b)) return takes_least ? a : b;
    if (never_exceeds(b, a)) return takes_least ? b : a;
  }
  return plain_node(op, {a, b});
}

std::optional<Expr> simple_power(const Expr& base, double exponent) {
  if (exponent == 1) return base;
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  if (exponent == -1) return 1 / base;
  if (exponent == 0.5) return apply(Op::sqrt, {base});
  if (exponent == -0.5) return apply(Op::rsqrt, {base});
  return std::nullopt;
}

Expr real_operation(Op op, const Expr& a, const Expr& b) {
  const std::optional<double> left = a.as_real();
  const std::optional<double> right = b.as_real();
  if (left && right) {
    const double value = compute_real(op, *left, *right);
    return is_comparison(op) ? Expr(static_cast<i64>(value)) : Expr(value);
  }
  const bool commutes = op == Op::add || op == Op::mul || op == Op::min || op == Op::max;
  if (left && commutes) return real_operation(op, b, a);
  if ((op == Op::add || op == Op::sub) && right == 0.0) return a;
  if ((op == Op::mul || op == Op::div) && right == 1.0) return a;
  if (op == Op::min && (a == b || right == HUGE_VAL)) return a;
  if (op == Op::max && (a == b || right == -HUGE_VAL)) return a;
  if (op == Op::div && left == 1.0 && b.op() == Op::sqrt) return apply(Op::rsqrt, b.args());
  if (op == Op::pow && right) {
    if (std::optional<Expr> power = simple_power(a, *right)) return *power;
  }
  return plain_node(op, {a, b});
}

Expr selection(const Expr& condition, const Expr& a, const Expr& b) {
  if (const std::optional<i64> known = condition.as_integer()) return *known != 0 ? a : b;
  if (a == b) return a;
  const bool is_zero = b.as_integer() == 0 || b.as_real() == 0.0;
  if (is_zero && a.op() == Op::read) {
    const bool has_it = a.arg(1) == condition;
    return has_it ? a : read(a.number(), a.fields().dtype, a.arg(0), both(condition, a.arg(1)));
  }
  return plain_node(Op::select, {condition, a, b});
}

}  // namespace

Expr apply(Op op, Exprs args) {
  const auto operands = std::span(args).subspan(op == Op::select && !args.empty() ? 1 : 0);
  const bool needs_reals = is_real_function(op) || op == Op::variance;
  const bool has_real = std::ranges::any_of(operands, &Expr::is_real);
  if (op == Op::abs && args.size() == 1 && !has_real) return max(args[0], -args[0]);
  if (needs_reals || (has_real && (is_arithmetic(op) || is_comparison(op) || op == Op::select))) {
    for (Expr& operand : operands) operand = to_real(operand);
  }

  if (args.size() == 3 && op == Op::select) return selection(args[0], args[1], args[2]);
  if (args.size() == 2 && op >= Op::add && op <= Op::either && (!has_real || op <= Op::equal)) {
    return has_real ? real_operation(op, args[0], args[1]) : integer_operation(op, args[0], args[1]);
  }
  if (args.size() == 1) {
    const Expr& value = args[0];
    const std::optional<double> real = value.as_real();
    if (is_real_function(op) && real) return compute_real(op, *real);
    if (op == (value.is_real() ? Op::to_real : Op::to_integer)) return value;
    if (op == Op::to_real && value.as_integer()) return static_cast<double>(value.number());
    if (op == Op::to_integer && real) return truncate_to_integer(*real);
  }
  return plain_node(op, std::move(args));
}

Expr axis(size_t index, Size extent) {
  // An empty loop never runs, so its variable may be anything.
  if (extent == 0 || extent == 1) return 0;
  return Expr({.op = Op::axis, .number = static_cast<i64>(index), .factors = {extent}});
}

Exprs axes_of(const Shape& shape, size_t first) {
  Exprs axes;
  for (const Size extent : shape) axes.push_back(axis(first + axes.size(), extent));
  return axes;
}

Expr variable(size_t index) { return Expr({.op = Op::variable, .number = static_cast<i64>(index)}); }

Expr read(size_t input, DataType dtype, const Expr& offset, const Expr& guard) {
  if (guard.as_integer() == 0) return is_real(dtype) ? Expr(0.0) : Expr(0);
  return Expr({.op = Op::read, .args = {offset, guard}, .number = static_cast<i64>(input), .dtype = dtype});
}

Expr in_range(const Exprs& index, const Shape& shape) {
  Expr inside = 1;
  for (size_t i = 0; i < index.size(); ++i) inside = both(inside, in_range(index[i], shape.at(i)));
  return inside;
}

Expr offset_of(const Exprs& index, const Strides& strides) {
  Linear sum;
  for (size_t i = 0; i < index.size(); ++i) sum.add(index[i], strides.at(i));
  return sum.expr();
}

Exprs index_at(const Expr& offset, const Shape& shape) {
  Exprs index(shape.size());
  if (elements_of(shape) == 0) return index;
  const Strides strides = dense_strides(shape);
  for (size_t i = 0; i < shape.size(); ++i) index[i] = modulo(floor_div(offset, strides[i]), shape[i]);
  return index;
}

Expr converted(const Expr& value, DataType dtype) {
  if (is_real(dtype)) return to_real(value);
  const Range wanted = range_of(dtype);
  if (!value.is_real() && value.range().within(wanted.least, wanted.most)) return value;
  if (dtype == DataType::boolean) return 1 - equal(value, 0);
  Expr integer = apply(Op::to_integer, {value});
  if (dtype == DataType::s64) return integer;
  return modulo(integer - wanted.least, wanted.most - wanted.least + 1) + wanted.least;
}

}  // namespace convtune
