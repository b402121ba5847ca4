#pragma once

// Short ways to add nodes, from which the operators are put together. All throw BadInput.

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace convtune::onnx_import {

using Values = std::vector<ValueId>;
using Axes = std::vector<size_t>;
// Of an index, or of the operands' elements.
using Formula = std::function<Expr(const Exprs&)>;

template <class T>
std::vector<T> part_of(const std::vector<T>& all, size_t begin, size_t end = std::numeric_limits<size_t>::max()) {
  return {all.begin() + std::min(begin, all.size()), all.begin() + std::min(end, all.size())};
}

template <class T>
std::vector<T> joined(std::vector<T> front, const std::vector<T>& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

// Of two sizes from a model, which may be anything.
Size size_product(Size a, Size b);
// Negative axes count from the end.
size_t checked_axis(i64 axis, size_t rank);
Axes checked_axes(const std::vector<i64>& axes, size_t rank);  // none may repeat
Axes axes_between(size_t begin, size_t end);

ValueId compute(Graph& graph, const TensorType& type, const Formula& element);
// Each element is the value's element at source(index), or zero if that is out of range.
ValueId view(Graph& graph, ValueId value, const Shape& shape, const std::function<Exprs(Exprs)>& source);
// A formula of operands that broadcast together.
ValueId elementwise(Graph& graph, DataType dtype, const Values& operands, const Formula& formula);
// Throws unless the value is a vector with one element for each place on an axis of `shape`.
void check_along_axis(const Graph& graph, ValueId vector, const Shape& shape, size_t axis);
// Such a vector as a tensor that broadcasts against the shape.
ValueId along_axis(Graph& graph, ValueId vector, const Shape& shape, size_t axis);

// `reduction` gets an index into the shape that runs over the axes. With `keeps_axes` they stay, with size 1.
ValueId reduce(Graph& graph, DataType dtype, const Shape& shape, const Axes& axes, bool keeps_axes,
               const Formula& reduction);
Size elements_along(const Shape& shape, const Axes& axes);
// An f32 node that broadcasts against the value.
ValueId statistic(Graph& graph, ValueId value, const Axes& axes, const std::function<Expr(const Expr&)>& reduction);
ValueId softmax(Graph& graph, ValueId value, const Axes& axes);

// As NumPy's matmul.
ValueId matmul(Graph& graph, ValueId a, ValueId b);

// The strides, and the first value, with which a dense table of integers counts up, if it does.
struct Progression {
  i64 start = 0;
  Strides steps;

  Expr at(const Exprs& index) const { return start + offset_of(index, steps); }
};
// The values must not be negative.
std::optional<Progression> as_progression(const std::vector<i64>& table, const Shape& shape);

// Tables are made in memory, and so are held to a limit.
inline constexpr i64 kMostTableEntries = i64{1} << 24;
void check_table_size(i64 entries);

}  // namespace convtune::onnx_import
