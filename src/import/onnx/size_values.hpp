#pragma once

#include <optional>

#include "ir/graph.hpp"
#include "reference/interpreter.hpp"

namespace convtune::onnx_import {

inline constexpr i64 kLongestSizeList = 4 * Graph::kMostRank;

// The elements of a short tensor that a model computes from its inputs' shapes, as formulas of those sizes. Nothing for
// any other tensor.
std::optional<Exprs> elements_by_sizes(const Graph& graph, ConstantFolder& folder, ValueId value);

// A tensor of those elements. It is a constant if none of them varies.
ValueId add_elements(Graph& graph, const TensorType& type, const Exprs& elements);

// The element as a size, if it is a whole number of any type.
std::optional<Size> whole_size(const Expr& element);

}  // namespace convtune::onnx_import
