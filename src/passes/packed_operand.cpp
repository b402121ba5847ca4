#include "passes/packed_operand.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/linear.hpp"
#include "ir/values.hpp"
#include "ir/walk.hpp"
#include "reference/interpreter.hpp"

namespace convtune {
namespace {

constexpr i64 kMostPackedRows = 32;

// (level - zero_point) * scale, with the bounds of the first two.
struct BlockedWeight {
  Expr level, zero_point, scale;
  Range levels, zero_points;
};

// A load has only its type's range, but the formula of its node may have a narrower one.
Range range_behind(const Graph& graph, const Expr& value) {
  const auto* compute = value.op() == Op::load ? graph[value.number()].as<node::Compute>() : nullptr;
  if (compute == nullptr) return value.range();
  return {std::min<i64>(compute->value.range().least, 0), std::max<i64>(compute->value.range().most, 0)};
}

std::optional<BlockedWeight> as_blocked_weight(const Graph& graph, const Expr& weight) {
  if (weight.op() != Op::load || in_range(weight.args(), graph.shape(weight.number())).as_integer() != 1)
    return std::nullopt;
  const Node& source = graph[weight.number()];
  const auto* compute = source.as<node::Compute>();
  if (compute == nullptr || !source.is_constant || !compute->reduced.empty()) return std::nullopt;
  const Expr value = substitute(compute->value, weight.args());
  if (value.op() != Op::mul || value.arg(0).op() != Op::to_real) return std::nullopt;
  const Expr& steps = value.arg(0).arg(0);
  const Exprs terms = steps.op() == Op::linear ? steps.args() : Exprs{steps};
  const auto level = std::ranges::find_if(terms, [&](const Expr& term) { return Linear(steps).factor_of(term) == 1; });
  if (level == terms.end()) return std::nullopt;
  const Expr zero_point = *level - steps;
  return {{*level, zero_point, value.arg(1), range_behind(graph, *level), range_behind(graph, zero_point)}};
}

// The longest runs along K over which the scale and the zero point stay the same.
std::optional<i64> group_size_of(const BlockedWeight& weight, const Exprs& axes, i64 depth) {
  const Exprs tables = {weight.scale, weight.zero_point};
  i64 size = depth;
  for (const Expr& division : nodes_of(tables, Op::floor_div)) {
    if (division.arg(0) == axes[2]) size = std::min(size, division.number());
  }
  const bool is_constant = substitute(tables, {axes[0], axes[1], floor_div(axes[2], size) * size}) == tables;
  return is_constant && size % PackedWeights::kRun == 0 ? std::optional(size) : std::nullopt;
}

// The narrowest type that holds the levels. It shifts them and their zero point into that type's range.
std::optional<WeightType> fit_levels(BlockedWeight& weight) {
  for (const WeightType type : {WeightType::s2, WeightType::s4, WeightType::u4}) {
    const PackedWeights format{type};
    if (!format.has_zero_points() && !weight.zero_point.as_integer()) continue;
    const i64 shift = format.has_zero_points() ? weight.levels.least : weight.zero_point.number();
    const auto fits = [&](const Range& range) {
      return range.within(format.least_level() + shift, format.most_level() + shift);
    };
    if (!fits(weight.levels) || !fits(weight.zero_points)) continue;
    weight.level = weight.level - shift;
    weight.zero_point = weight.zero_point - shift;
    return type;
  }
  return std::nullopt;
}

// The bits of a finite value in f16 or bf16. An exponent that comes out one too low, at a power of two, gives the same.
Expr bits_of_half(const Expr& value, DataType dtype) {
  const double least_exponent = dtype == DataType::f16 ? -14 : -126;
  const double fractions = dtype == DataType::f16 ? 1024 : 128;
  const Expr magnitude = apply(Op::abs, {value});
  const Expr exponent = max(apply(Op::floor, {apply(Op::log, {magnitude}) / std::numbers::ln2}), least_exponent);
  const Expr steps = apply(Op::round, {magnitude / apply(Op::pow, {2.0, exponent}) * fractions});
  return apply(Op::to_integer, {(exponent - least_exponent) * fractions + steps}) + less(value, 0) * 0x8000;
}

// Subnormal scales would have fewer digits than the weights that they give.
bool has_normal_scales(Graph& graph, ValueId scales, DataType dtype) {
  const Expr magnitude = apply(Op::abs, {graph.at(scales, axes_of(graph.shape(scales)))});
  const ValueId largest = graph.add_compute({DataType::f32, {}}, apply(Op::maximum, {magnitude}), graph.shape(scales));
  return dtype == DataType::bf16 || real_at(*ConstantFolder(graph).value(largest), 0) >= 0x1p-14;
}

}  // namespace

std::optional<PackedOperand> packed_operand(const ProductProblem& problem, const Expr& weight, Rebuilder& rebuilder) {
  if (varies(problem.b_shape())) return std::nullopt;
  const i64 filters = problem.filters;
  const i64 depth = problem.channels;
  if (!problem.is_gemm() || problem.batch.typical() > kMostPackedRows || problem.gemm_batch != 1 || problem.trans_a ||
      size_of(problem.dtype) != 2 || depth % PackedWeights::kRun != 0) {
    return std::nullopt;
  }
  Graph& graph = rebuilder.graph();
  std::optional<BlockedWeight> blocked = as_blocked_weight(graph, weight);
  const std::optional<i64> group_size =
      blocked ? group_size_of(*blocked, axes_of({1, filters, depth}), depth) : std::nullopt;
  const std::optional<WeightType> type = group_size ? fit_levels(*blocked) : std::nullopt;
  if (!type) return std::nullopt;
  const PackedWeights format{*type, *group_size};
  const Shape groups = {filters, format.layout(filters, depth).groups};
  const Exprs group_start = {0, axis(0, filters), axis(1, groups[1]) * format.group_size};
  const ValueId scales = rebuilder.compute({DataType::f32, groups}, substitute(blocked->scale, group_start));
  if (!has_normal_scales(graph, scales, problem.dtype)) return std::nullopt;

  const auto flat_bytes = [&](const Shape& shape, const Expr& byte) {
    return reshape(graph, rebuilder.compute({DataType::u8, shape}, byte), {elements_of(shape)});
  };
  const i64 per_byte = 8 / format.bits();
  const Shape row_bytes = {filters, depth / per_byte};
  Expr fields = 0;
  for (i64 i = 0; i < per_byte; ++i) {
    const Expr level = substitute(blocked->level, {0, axis(0, filters), axis(1, row_bytes[1]) * per_byte + i});
    fields = fields + modulo(level, i64{1} << format.bits()) * (i64{1} << (format.bits() * i));
  }
  // This node bounds the weights. It has their type, so that packing refuses any that the type cannot hold.
  const ValueId reach = rebuilder.compute({problem.dtype, groups}, graph.at(scales, axes_of(groups)) * 16);
  const Expr bits = bits_of_half(graph.at(reach, axes_of(groups)) / 16, problem.dtype);
  std::vector<ValueId> tables = {
      flat_bytes(row_bytes, fields),
      flat_bytes({groups[0], groups[1], 2}, select(less(axis(2, 2), 1), modulo(bits, 256), floor_div(bits, 256)))};
  if (format.has_zero_points()) tables.push_back(flat_bytes(groups, substitute(blocked->zero_point, group_start)));
  return PackedOperand{format, graph.add_concat(tables, 0)};
}

}  // namespace convtune
