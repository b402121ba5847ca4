#include "import/onnx/building.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "ir/values.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

ValueId stacked_product(Graph& graph, ValueId a, ValueId b) {
  if (is_real(graph.dtype(a))) return graph.add_matmul(a, b);
  const Shape shape = {graph.shape(a)[0], graph.shape(a)[1], graph.shape(b)[2], graph.shape(a)[2]};
  return reduce(graph, graph.dtype(a), shape, {3}, false, [&](const Exprs& i) {
    return apply(Op::sum, {graph.at(a, {i[0], i[1], i[3]}) * graph.at(b, {i[0], i[3], i[2]})});
  });
}

}  // namespace

Size size_product(Size a, Size b) {
  if (a.least() < 0 || b.least() < 0 || (b != 0 && a.most() > Graph::kMostElements / b.most())) {
    throw BadInput(fmt::format("a size of {} times {} is out of range", a, b));
  }
  return a * b;
}

size_t checked_axis(i64 axis, size_t rank) {
  const auto count = static_cast<i64>(rank);
  if (axis < -count || axis >= count) throw BadInput(fmt::format("a tensor of rank {} has no axis {}", rank, axis));
  return axis < 0 ? axis + count : axis;
}

Axes checked_axes(const std::vector<i64>& axes, size_t rank) {
  Axes checked;
  for (const i64 given : axes) {
    const size_t axis = checked_axis(given, rank);
    if (std::ranges::find(checked, axis) != checked.end()) throw BadInput(fmt::format("axis {} is given twice", axis));
    checked.push_back(axis);
  }
  return checked;
}

Axes axes_between(size_t begin, size_t end) {
  Axes axes(std::max(begin, end) - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

ValueId compute(Graph& graph, const TensorType& type, const Formula& element) {
  check_shape(type.shape);
  Expr value = type.elements() == 0 ? 0 : element(axes_of(type.shape));
  // Expressions fold in double precision, but a size such as floor(10 * 0.7f) depends on rounding as the model does.
  if (const std::optional<double> number = value.as_real(); number && is_real(type.dtype)) {
    value = decode(DataType::f32, encode(DataType::f32, *number));
  }
  return graph.add_compute(type, value);
}

ValueId view(Graph& graph, ValueId value, const Shape& shape, const std::function<Exprs(Exprs)>& source) {
  check_shape(shape);
  if (shape == graph.shape(value) && (elements_of(shape) == 0 || source(axes_of(shape)) == axes_of(shape)))
    return value;
  return compute(graph, {graph.dtype(value), shape},
                 [&](const Exprs& index) { return graph.at(value, source(index)); });
}

ValueId elementwise(Graph& graph, DataType dtype, const Values& operands, const Formula& formula) {
  Shape shape;
  for (const ValueId operand : operands) shape = broadcast_shape(shape, graph.shape(operand));
  return compute(graph, {dtype, shape}, [&](const Exprs& index) {
    Exprs elements;
    for (const ValueId operand : operands) elements.push_back(graph.broadcast_at(operand, index));
    return formula(elements);
  });
}

void check_along_axis(const Graph& graph, ValueId vector, const Shape& shape, size_t axis) {
  if (axis >= shape.size() || graph.shape(vector) != Shape{shape[axis]}) {
    throw BadInput(fmt::format("an operand of shape {} does not fit axis {} of {}", graph.shape(vector), axis, shape));
  }
}

ValueId along_axis(Graph& graph, ValueId vector, const Shape& shape, size_t axis) {
  check_along_axis(graph, vector, shape, axis);
  return reshape(graph, vector, joined({shape[axis]}, Shape(shape.size() - axis - 1, 1)));
}

ValueId reduce(Graph& graph, DataType dtype, const Shape& shape, const Axes& axes, bool keeps_axes,
               const Formula& reduction) {
  Shape kept;
  Shape reduced;
  Exprs index;
  const size_t rank = keeps_axes ? shape.size() : shape.size() - axes.size();
  for (size_t i = 0; i < shape.size(); ++i) {
    const bool is_reduced = std::ranges::find(axes, i) != axes.end();
    index.push_back(axis(is_reduced ? rank + reduced.size() : kept.size(), shape[i]));
    (is_reduced ? reduced : kept).push_back(shape[i]);
    if (is_reduced && keeps_axes) kept.push_back(1);
  }
  return graph.add_compute({dtype, kept}, reduction(index), reduced);
}

Size elements_along(const Shape& shape, const Axes& axes) {
  Size count = 1;
  for (const size_t axis : axes) count *= shape[axis];
  return count;
}

ValueId statistic(Graph& graph, ValueId value, const Axes& axes, const std::function<Expr(const Expr&)>& reduction) {
  return reduce(graph, DataType::f32, graph.shape(value), axes, true,
                [&](const Exprs& index) { return reduction(to_real(graph.at(value, index))); });
}

ValueId softmax(Graph& graph, ValueId value, const Axes& axes) {
  const ValueId largest = statistic(graph, value, axes, [](const Expr& x) { return apply(Op::maximum, {x}); });
  const ValueId powers =
      elementwise(graph, DataType::f32, {value, largest}, [](const Exprs& x) { return apply(Op::exp, {x[0] - x[1]}); });
  const ValueId total = statistic(graph, powers, axes, [](const Expr& x) { return apply(Op::sum, {x}); });
  return elementwise(graph, graph.dtype(value), {powers, total}, [](const Exprs& x) { return x[0] / x[1]; });
}

ValueId matmul(Graph& graph, ValueId a, ValueId b) {
  const Shape left = graph.shape(a);
  const Shape right = graph.shape(b);
  const auto misfit = [&] { return fmt::format("{} cannot be multiplied by {}", left, right); };
  if (left.empty() || right.empty()) throw BadInput(misfit());
  const Size k = right[std::max<size_t>(right.size(), 2) - 2];
  if (left.back() != k) refuse_unequal({left.back()}, {k}, misfit());
  const auto stack_of = [](const Shape& shape) { return part_of(shape, 0, std::max<size_t>(shape.size(), 2) - 2); };
  const Shape stack = broadcast_shape(stack_of(left), stack_of(right));
  const Size m = left.size() > 1 ? left[left.size() - 2] : Size(1);
  const Size n = right.size() > 1 ? right.back() : Size(1);
  Shape shape = stack;
  if (left.size() > 1) shape.push_back(m);
  if (right.size() > 1) shape.push_back(n);
  check_shape(shape);

  const Size count = elements_of(stack);
  const bool shares_b = elements_of(stack_of(right)) == 1;
  a = shares_b ? reshape(graph, a, {1, count * m, k})
               : reshape(graph, broadcast_to(graph, a, joined(stack, {m, k})), {count, m, k});
  b = shares_b ? reshape(graph, b, {1, k, n})
               : reshape(graph, broadcast_to(graph, b, joined(stack, {k, n})), {count, k, n});
  return reshape(graph, stacked_product(graph, a, b), shape);
}

std::optional<Progression> as_progression(const std::vector<i64>& table, const Shape& shape) {
  if (table.empty()) return std::nullopt;
  const Strides strides = dense_strides(shape);
  Progression progression{table[0], Strides(shape.size())};
  for (size_t along = 0; along < shape.size(); ++along) {
    if (shape[along] == 1) continue;
    const i64 stride = strides[along];
    const i64 step = progression.steps[along] = table[stride] - table[0];
    // Checking where the outer axes are 0 suffices, since they repeat this block.
    for (i64 i = stride; i < stride * shape[along]; ++i) {
      if (table[i] - table[i - stride] != step) return std::nullopt;
    }
  }
  return progression;
}

void check_table_size(i64 entries) {
  if (entries > kMostTableEntries) {
    throw BadInput(fmt::format("it needs a table of {} entries, and the limit is {}", entries, kMostTableEntries));
  }
}

}  // namespace convtune::onnx_import
