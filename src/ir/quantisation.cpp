#include "ir/quantisation.hpp"

#include <cmath>
#include <initializer_list>

#include "ir/values.hpp"
#include "ir/walk.hpp"

namespace convtune {
namespace {

Expr nearest_float8(const Expr& value, DataType dtype) {
  const bool is_e4m3 = dtype == DataType::e4m3;
  const Expr bounded = clamp(value, -largest_value(dtype), largest_value(dtype));
  const Expr magnitude = apply(Op::abs, {bounded});
  // A binary search, from the least normal number, for the largest power of two that is at most the magnitude.
  Expr power = is_e4m3 ? 0x1p-6 : 0x1p-14;
  for (int doublings = is_e4m3 ? 8 : 16; doublings > 0; doublings /= 2) {
    const Expr larger = power * std::exp2(doublings);
    power = select(less(magnitude, larger), power, larger);
  }
  const Expr spacing = power * (is_e4m3 ? 0x1p-3 : 0x1p-2);
  return apply(Op::round, {bounded / spacing}) * spacing;
}

// What lies under these operations, each being the first argument of the one before.
std::optional<Expr> operand_under(Expr value, std::initializer_list<Op> operations) {
  for (const Op op : operations) {
    if (value.op() != op) return std::nullopt;
    value = Expr(value.arg(0));
  }
  return value;
}

bool is_level(const Expr& value) {
  const DataType dtype = value.fields().dtype;
  return value.op() == Op::load && (holds_levels(dtype) || dtype == DataType::u8);
}

// Whether it is an integer level plus a number.
bool is_shifted_level(const Expr& value) {
  return value.op() == Op::linear && value.args().size() == 1 && value.fields().factors[0] == 1 &&
         is_level(value.arg(0));
}

}  // namespace

Expr quantise(const Expr& steps, const Expr& zero_point, DataType dtype) {
  if (is_float8(dtype)) return nearest_float8(steps + zero_point, dtype);
  const Expr level = apply(Op::round, {steps}) + zero_point;
  return apply(Op::to_integer, {clamp(level, range_of(dtype).least, range_of(dtype).most)});
}

Expr dequantise(const Expr& level, const Expr& zero_point, const Expr& scale) {
  return to_real(level - zero_point) * scale;
}

std::optional<Quantisation> as_quantisation(const Expr& value, DataType dtype) {
  if (!holds_levels(dtype)) return std::nullopt;
  std::optional<Expr> steps;
  i64 zero_point = 0;
  if (is_float8(dtype)) {
    steps = operand_under(value, {Op::mul, Op::round, Op::div, Op::min, Op::max});
  } else if (const std::optional<Expr> sum = operand_under(value, {Op::to_integer, Op::min, Op::max})) {
    const bool is_shifted = sum->op() == Op::add;
    if (is_shifted) zero_point = truncate_to_integer(sum->arg(1).as_real().value_or(0));
    steps = operand_under(is_shifted ? sum->arg(0) : *sum, {Op::round});
  }
  if (!steps || quantise(*steps, zero_point, dtype) != value) return std::nullopt;
  return Quantisation{*steps, zero_point};
}

std::optional<Quantisation> as_quantisation(const Node& node) {
  const auto* compute = node.as<node::Compute>();
  if (compute == nullptr || !compute->reduced.empty()) return std::nullopt;
  return as_quantisation(compute->value, node.type.dtype);
}

std::optional<Dequantisation> as_dequantisation(const Expr& value) {
  if (!value.is_real()) return std::nullopt;
  const bool is_scaled = value.op() == Op::mul;
  const Expr& unscaled = is_scaled ? value.arg(0) : value;
  Dequantisation found{.level = unscaled.op() == Op::to_real ? unscaled.arg(0) : unscaled,
                       .scale = is_scaled ? value.arg(1) : 1.0};
  if (is_shifted_level(found.level)) return Dequantisation{found.level.arg(0), -found.level.number(), found.scale};
  return is_level(found.level) ? std::optional(found) : std::nullopt;
}

std::optional<Dequantisation> dequantisation_behind(const Graph& graph, Expr value) {
  while (value.op() == Op::load && !is_level(value)) {
    const Node& source = graph[value.number()];
    const auto* compute = source.as<node::Compute>();
    if (compute == nullptr || !compute->reduced.empty() || in_range(value.args(), source.type.shape).as_integer() != 1)
      return std::nullopt;
    value = substitute(compute->value, value.args());
  }
  return as_dequantisation(value);
}

std::pair<Expr, double> value_and_scale(const Graph& graph, const Expr& steps) {
  const auto* quotient = steps.op() == Op::load ? graph[steps.number()].as<node::Compute>() : nullptr;
  const bool divides = quotient != nullptr && quotient->reduced.empty() && quotient->value.op() == Op::div &&
                       quotient->value.arg(1).as_real() &&
                       in_range(steps.args(), graph.shape(steps.number())).as_integer() == 1;
  if (!divides) return {steps, 1};
  return {substitute(quotient->value.arg(0), steps.args()), *quotient->value.arg(1).as_real()};
}

Expr lowest_value(DataType dtype) {
  if (!is_real(dtype)) return range_of(dtype).least;
  return is_float8(dtype) ? -largest_value(dtype) : -HUGE_VAL;
}

bool is_unsigned_level(const Expr& value) {
  return is_shifted_level(value) && value.number() == kUnsignedOffset && value.arg(0).fields().dtype == DataType::s8;
}

bool has_levels(const Graph& graph) {
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (holds_levels(graph.dtype(id)) || graph.dtype(id) == DataType::u8) return true;
  }
  return false;
}

}  // namespace convtune
