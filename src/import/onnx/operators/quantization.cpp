// Quantisation as plain arithmetic. An operator on levels is its floating-point twin between conversions.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "import/onnx/levels.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/tensors.hpp"
#include "ir/quantisation.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

// Of QuantizeLinear and DequantizeLinear.
ScaleInputs stated_scale(OnnxNode& node) {
  node.ignore({"axis", "block_size"});  // one number needs neither
  if (elements_of(node.shape(1)) == 1) return {1};
  return {1, node.axis(1), node.integer("block_size", 0)};
}

DataType output_dtype(OnnxNode& node, DataType otherwise) {
  const i64 stated = node.integer("output_dtype", 0);
  return stated == 0 ? otherwise : data_type_of(stated);
}

ValueId dequantize_linear(OnnxNode& node) {
  return dequantised(node, node.input(0), stated_scale(node), output_dtype(node, node.dtype(1)));
}

ValueId quantize_linear(OnnxNode& node) {
  node.ignore({"precision"});  // the division is in f32
  i64 stated = node.integer("output_dtype", 0);
  if (node.has_input(2) && node.packed_types().contains(node.input(2))) stated = node.packed_types().at(node.input(2));
  if (is_packed_type(stated)) {
    node.ignore({"saturate"});  // it is for 8-bit floats
    return quantised_to_packed(node, node.input(0), stated_scale(node), stated);
  }
  const DataType dtype = output_dtype(node, node.has_input(2) ? node.dtype(2) : DataType::u8);
  if (!node.flag("saturate", true) && is_float8(dtype)) throw BadInput("saturate=0 is not supported");
  return quantised(node, node.input(0), stated_scale(node), dtype);
}

// An input of levels, which its scale and its zero point follow.
ValueId real_input(OnnxNode& node, size_t input, size_t axis = 0) {
  return dequantised(node, node.input(input), {input + 1, axis}, DataType::f32);
}

// An s32 bias, whose scale is `factor` times those of inputs 0 and 3. Its last axis is that of the filters.
ValueId real_bias(OnnxNode& node, size_t input, double factor) {
  if (node.dtype(input) != DataType::s32) throw BadInput("its bias must be int32");
  node.require_one_element(1);
  const Shape shape = broadcast_shape(node.shape(input), {elements_of(node.shape(4))});
  const Expr scale = node.scalar(1) * scale_at(node, {4, shape.size() - 1}, shape) * factor;
  return node.graph().add_compute({DataType::f32, shape},
                                  dequantise(node.graph().broadcast_at(node.input(input), axes_of(shape)), 0, scale));
}

ValueId apply_twin(OnnxNode& node, std::string_view name, const Values& operands) {
  return std::get<ValueId>(node.with_inputs(operands, operator_table().at(name).translate));
}

// The output's scale is input `scale`. Without a zero point, it has the type of input `like`.
ValueId as_levels(OnnxNode& node, ValueId value, size_t scale, size_t like = 0) {
  node.require_one_element(scale);
  return quantised(node, value, {scale}, node.dtype(node.has_input(scale + 1) ? scale + 1 : like));
}

ValueId qlinear_conv(OnnxNode& node) {
  node.require_one_element(1);
  Values operands = {real_input(node, 0), real_input(node, 3)};
  if (node.has_input(8)) operands.push_back(real_bias(node, 8, 1));
  return as_levels(node, apply_twin(node, "Conv", operands), 6);
}

ValueId qlinear_matmul(OnnxNode& node) {
  const Values operands = {real_input(node, 0, node.rank(0) - 2), real_input(node, 3, node.rank(3) - 1)};
  return as_levels(node, apply_twin(node, "MatMul", operands), 6);
}

ValueId qgemm(OnnxNode& node) {
  node.require_one_element(1);
  Values operands = {real_input(node, 0), real_input(node, 3, node.flag("transB") ? 0 : 1)};
  if (node.has_input(6)) operands.push_back(real_bias(node, 6, node.real("alpha", 1)));
  const ValueId result = apply_twin(node, "Gemm", operands);
  return node.has_input(7) ? as_levels(node, result, 7) : result;
}

ValueId qlinear_concat(OnnxNode& node) {
  Values pieces;
  for (size_t input = 2; pieces.empty() || node.has_input(input); input += 3) pieces.push_back(real_input(node, input));
  return as_levels(node, apply_twin(node, "Concat", pieces), 0, 2);
}

// Each operand is three inputs, and the output's scale and zero point come last.
Operator on_levels(std::string_view twin, size_t count) {
  return {3 * count + 2, [twin, count](OnnxNode& node) {
            if (node.flag("channels_last")) throw BadInput("channels_last=1 is not supported");
            Values operands;
            for (size_t i = 0; i < count; ++i) operands.push_back(real_input(node, 3 * i));
            return as_levels(node, apply_twin(node, twin, operands), 3 * count);
          }};
}

// Softmax changed its meaning and its default axis in opset 13, and this operator states its own opset.
std::variant<ValueId, Values> qlinear_softmax(OnnxNode& node) {
  const bool is_old = node.integer("opset") < 13;
  if (is_old != (node.opset() < 13) || (is_old && !node.has("axis")))
    throw BadInput("it must have the model's opset and, before opset 13, an axis");
  return on_levels("Softmax", 1).translate(node);
}

}  // namespace

Operators quantization_operators() {
  return {
      {"DequantizeLinear", {3, dequantize_linear}},
      {"QLinearConv", {9, qlinear_conv}},
      {"QLinearMatMul", {8, qlinear_matmul}},
      {"QuantizeLinear", {3, quantize_linear}},
      {"com.microsoft.DequantizeLinear", {3, dequantize_linear}},
      {"com.microsoft.QGemm", {9, qgemm}},
      {"com.microsoft.QLinearAdd", on_levels("Add", 2)},
      {"com.microsoft.QLinearAveragePool", on_levels("AveragePool", 1)},
      {"com.microsoft.QLinearConcat", {kAnyNumber, qlinear_concat}},
      {"com.microsoft.QLinearGlobalAveragePool", on_levels("GlobalAveragePool", 1)},
      {"com.microsoft.QLinearLeakyRelu", on_levels("LeakyRelu", 1)},
      {"com.microsoft.QLinearMul", on_levels("Mul", 2)},
      {"com.microsoft.QLinearSigmoid", on_levels("Sigmoid", 1)},
      {"com.microsoft.QLinearSoftmax", {5, qlinear_softmax}},
      {"com.microsoft.QuantizeLinear", {3, quantize_linear}},
  };
}

}  // namespace convtune::onnx_import
