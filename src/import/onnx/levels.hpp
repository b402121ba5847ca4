#pragma once

// What the quantised operators share: reading scales and zero points, and converting between reals and levels.
// All throw BadInput.

#include "import/onnx/node.hpp"

namespace convtune::onnx_import {

// Where a node has a tensor's scale and zero point. Each is one number, one for each place along an axis, or one for
// each block along it.
struct ScaleInputs {
  size_t scale = 0;  // among the node's inputs; the zero point, if there is one, comes next
  size_t axis = 0;
  i64 block = 0;
};

// For the element at axes_of(shape).
Expr scale_at(OnnxNode& node, const ScaleInputs& inputs, const Shape& shape);

ValueId dequantised(OnnxNode& node, ValueId levels, const ScaleInputs& inputs, DataType dtype);
ValueId quantised(OnnxNode& node, ValueId value, const ScaleInputs& inputs, DataType dtype);
// To one of ONNX's integers of 2 or 4 bits.
ValueId quantised_to_packed(OnnxNode& node, ValueId value, const ScaleInputs& inputs, i64 onnx_type);

// Refuses a constant scale that is zero, NaN or infinite. Quantisers give a block of zeros a scale of zero, so that is
// accepted where `loses_nothing` then says so.
void check_scales(const OnnxNode& node, size_t input, const std::function<bool()>& loses_nothing = {});

// Whether the constant `steps` are zero wherever `scale` is. Both are by axes_of(shape).
bool vanish_together(OnnxNode& node, const Shape& shape, const Expr& steps, const Expr& scale);

}  // namespace convtune::onnx_import
