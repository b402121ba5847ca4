#include "passes/level_formula.hpp"

#include <algorithm>
#include <cmath>

#include "ir/values.hpp"
#include "ir/walk.hpp"

namespace convtune {
namespace {

// A scale times its reciprocal is this close to 1, and no kernel could tell the difference.
constexpr double kNearlyWhole = 1e-12;

double snapped(double number) {
  const double whole = std::nearbyint(number);
  return std::abs(number - whole) <= kNearlyWhole * std::abs(whole) ? whole : number;
}

// value * factor + offset, with the two numbers moved as far in as they go. The value's own operands are simple
// already.
Expr affine_of(const Expr& value, double factor, double offset) {
  const Op op = value.op();
  if (const std::optional<double> number = is_arithmetic(op) ? value.arg(1).as_real() : std::nullopt) {
    const Expr& inner = value.arg(0);
    if (op == Op::mul) return affine_of(inner, factor * *number, offset);
    if (op == Op::div) return affine_of(inner, factor / *number, offset);
    if (op == Op::add) return affine_of(inner, factor, offset + factor * *number);
    if (op == Op::sub) return affine_of(inner, factor, offset - factor * *number);
    if ((op == Op::min || op == Op::max) && factor > 0)
      return apply(op, {affine_of(inner, factor, offset), snapped(*number * factor + offset)});
  }
  // An even offset moves no tie.
  if (op == Op::round && snapped(factor) == 1 && snapped(offset) != 0 && std::fmod(snapped(offset), 2) == 0)
    return apply(op, {affine_of(value.arg(0), 1, snapped(offset))});
  if (op == Op::add) return affine_of(value.arg(0), factor, offset) + affine_of(value.arg(1), factor, 0);
  return value * snapped(factor) + snapped(offset);
}

// Rounding and bounds keep the order of values, so it does not matter which comes first.
Expr without_work_of_store(const Expr& level, DataType dtype) {
  if (level.op() == Op::round && !is_real(dtype)) return without_work_of_store(level.arg(0), dtype);
  const bool is_bound = level.op() == Op::min || level.op() == Op::max;
  const std::optional<double> bound = is_bound ? level.arg(1).as_real() : std::nullopt;
  if (!bound) return level;
  const Expr inner = without_work_of_store(level.arg(0), dtype);
  const double most = largest_value(dtype);
  const bool saturates = level.op() == Op::min ? *bound >= most : *bound <= (is_real(dtype) ? -most : -most - 1);
  return saturates ? inner : apply(level.op(), {inner, *bound});
}

}  // namespace

LevelFormula simplified_for_store(const Expr& level, DataType dtype) {
  const Expr simple = rewrite(
      level, [](const Expr& node) { return node.is_real() ? std::optional(affine_of(node, 1, 0)) : std::nullopt; });
  const Expr formula = without_work_of_store(simple, dtype);

  Exprs readers = nodes_of({formula});
  std::erase_if(readers, [](const Expr& node) { return std::ranges::count(node.args(), variable(0)) == 0; });
  if (readers.size() != 1 || readers[0].op() != Op::add || !readers[0].arg(1).as_real()) return {formula};
  const auto unshifted = [&](const Expr& node) {
    return node == readers[0] ? std::optional(variable(0)) : std::nullopt;
  };
  return {rewrite_from_root(formula, unshifted), *readers[0].arg(1).as_real()};
}

}  // namespace convtune
