#pragma once

#include <functional>
#include <limits>
#include <map>
#include <string_view>
#include <variant>

#include "import/onnx/node.hpp"

namespace convtune::onnx_import {

// Adds a node's primitives to the graph, and gives its output or outputs.
using Translation = std::function<std::variant<ValueId, Values>(OnnxNode&)>;

struct Operator {
  size_t most_inputs = 1;
  Translation translate;
};

inline constexpr size_t kAnyNumber = std::numeric_limits<size_t>::max();

using Operators = std::map<std::string_view, Operator>;

// Every supported operator but If, which is no computation. Outside the standard domain, a name is DOMAIN.OPERATOR.
const Operators& operator_table();

// The table's parts, each in the file of its name.
Operators attention_operators();
Operators constant_operators();
Operators einsum_operators();
Operators elementwise_operators();
Operators indexing_operators();
Operators norm_operators();
Operators packed_product_operators();
Operators product_operators();
Operators quantization_operators();
Operators reduction_operators();
Operators resize_operators();
Operators view_operators();
Operators window_operators();

}  // namespace convtune::onnx_import
