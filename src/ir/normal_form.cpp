// Brings a loop nest's axes into the order and the grouping in which its arrays lie in memory.
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "ir/linear.hpp"
#include "ir/loop_nest.hpp"
#include "ir/walk.hpp"

namespace convtune {
namespace {

constexpr size_t kMostSplitAxes = 12;

void set_extents(LoopNest& nest, const Shape& extents, size_t parallel) {
  const auto boundary = extents.begin() + static_cast<std::ptrdiff_t>(parallel);
  nest.parallel.assign(extents.begin(), boundary);
  nest.reduced.assign(boundary, extents.end());
}

// Replaces `count` axes from `first` by as many points in another shape.
void regroup_axes(LoopNest& nest, size_t first, size_t count, const Shape& shape) {
  Shape extents = nest.extents();
  const auto begin = extents.begin() + static_cast<std::ptrdiff_t>(first);
  const auto end = begin + static_cast<std::ptrdiff_t>(count);
  Exprs values = axes_of(Shape(extents.begin(), begin));
  for (const Exprs& part : {index_at(offset_of(axes_of(shape, first), dense_strides(shape)), Shape(begin, end)),
                            axes_of(Shape(end, extents.end()), first + shape.size())}) {
    values.insert(values.end(), part.begin(), part.end());
  }
  nest.set_roots(substitute(nest.roots(), values));
  const size_t parallel = nest.parallel.size() + (first < nest.parallel.size() ? shape.size() - count : 0);
  extents.insert(extents.erase(begin, end), shape.begin(), shape.end());
  set_extents(nest, extents, parallel);
}

size_t divisions_in(const LoopNest& nest) {
  return std::ranges::count_if(nodes_of(nest.roots()),
                               [](const Expr& node) { return node.op() == Op::floor_div || node.op() == Op::modulo; });
}

// Splits an axis i of which `i / n` or `i % n` is taken. Returns whether there was one.
bool split_an_axis(LoopNest& nest) {
  const Shape extents = nest.extents();
  if (extents.size() >= kMostSplitAxes) return false;
  for (const Expr& node : nodes_of(nest.roots())) {
    if (node.op() != Op::floor_div && node.op() != Op::modulo) continue;
    for (const auto& [term, factor] : Linear(node.arg(0)).terms) {
      if (term.op() != Op::axis) continue;
      const Size extent = extents[term.number()];
      const Size period = node.size() / common_divisor(node.size(), factor);
      if (period == 1 || period == extent || !exact_quotient(extent, period)) continue;
      LoopNest split = nest;
      regroup_axes(split, term.number(), 1, {extent / period, period});
      if (divisions_in(split) > divisions_in(nest)) continue;
      nest = std::move(split);
      return true;
    }
  }
  return false;
}

// For each axis, its stride in the largest array in which it has one. Outputs come before inputs of their size.
std::vector<i64> telling_strides(const LoopNest& nest) {
  const Shape extents = nest.extents();
  const auto points = [&](const Expr& offset) {
    i64 count = 1;
    for (size_t i = 0; i < extents.size(); ++i) count *= (offset.axes() >> i & 1) != 0 ? extents[i].most() : 1;
    return count;
  };
  Exprs offsets;
  for (const LoopNest::Output& output : nest.outputs) offsets.push_back(output.offset);
  for (const Expr& node : nodes_of(nest.roots(), Op::read)) offsets.push_back(node.arg(0));
  std::ranges::stable_sort(offsets, std::greater<>(), points);
  std::vector<i64> strides(extents.size());
  for (const Expr& offset : offsets) {
    for (const auto& [term, factor] : Linear(offset).terms) {
      if (term.op() == Op::axis && strides[term.number()] == 0) strides[term.number()] = std::abs(factor.most());
    }
  }
  return strides;
}

void sort_axes(LoopNest& nest) {
  const Shape extents = nest.extents();
  const std::vector<i64> strides = telling_strides(nest);
  std::vector<size_t> order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(), [&](size_t index) {
    return std::tuple(index < nest.parallel.size(), strides[index] == 0, strides[index]);
  });
  Shape sorted;
  Exprs values(extents.size());
  for (const size_t index : order) {
    values[index] = axis(sorted.size(), extents[index]);
    sorted.push_back(extents[index]);
  }
  nest.set_roots(substitute(nest.roots(), values));
  set_extents(nest, sorted, nest.parallel.size());
}

// Whether the two axes appear only in sums, and there as `outer * extent + inner` times some factor.
bool can_merge_axes(const LoopNest& nest, const Expr& outer, const Expr& inner, Size extent) {
  const auto is_bare = [&](const Expr& expr) { return expr == outer || expr == inner; };
  const Exprs roots = nest.roots();
  return std::ranges::none_of(roots, is_bare) && std::ranges::all_of(nodes_of(roots), [&](const Expr& node) {
           if (node.op() != Op::linear) return std::ranges::none_of(node.args(), is_bare);
           const Linear sum(node);
           return sum.factor_of(outer) == sum.factor_of(inner) * extent;
         });
}

void drop_unit_axes(LoopNest& nest) {
  for (size_t index = nest.extents().size(); index-- > 0;) {
    if (nest.extents()[index] == 1) regroup_axes(nest, index, 1, {});
  }
}

}  // namespace

LoopNest normalised(LoopNest nest) {
  drop_unit_axes(nest);
  while (split_an_axis(nest)) {
  }
  sort_axes(nest);
  for (size_t inner = nest.extents().size(); inner-- > 1;) {
    const Shape extents = nest.extents();
    const Exprs axes = axes_of(extents);
    if (inner != nest.parallel.size() && can_merge_axes(nest, axes[inner - 1], axes[inner], extents[inner])) {
      regroup_axes(nest, inner - 1, 2, {extents[inner - 1] * extents[inner]});
    }
  }
  return nest;
}

}  // namespace convtune
