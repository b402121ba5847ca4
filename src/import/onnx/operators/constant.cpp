// Operators whose results depend on no tensor's values.
#include <cmath>

#include "import/onnx/operators.hpp"
#include "import/onnx/size_values.hpp"
#include "ir/values.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

HostTensor integer_list(const Integers& values) { return integer_tensor({std::ssize(values)}, DataType::s64, values); }

HostTensor constant_value(OnnxNode& node) {
  if (node.has("value")) return node.tensor("value");
  if (node.has("value_int")) return integer_tensor({}, DataType::s64, Integers{node.integer("value_int")});
  if (node.has("value_ints")) return integer_list(node.integers("value_ints"));
  if (node.has("value_float")) return real_tensor({}, DataType::f32, std::vector{node.real("value_float")});
  if (!node.has("value_floats")) throw BadInput("only dense numbers are supported as its value");
  const std::vector<double> values = node.reals("value_floats");
  return real_tensor({std::ssize(values)}, DataType::f32, values);
}

ValueId constant_of_shape(OnnxNode& node) {
  const HostTensor value = node.has("value") ? node.tensor("value") : real_tensor({}, DataType::f32, std::vector{0.0});
  if (elements_of(value.shape) != 1) throw BadInput("its value must be one number");
  return node.graph().add_compute({value.dtype, node.size_list(0)},
                                  is_real(value.dtype) ? Expr(real_at(value, 0)) : Expr(integer_at(value, 0)));
}

ValueId range(OnnxNode& node) {
  const DataType dtype = node.common_dtype({node.input(0), node.input(1), node.input(2)});
  if (!node.is_constant(0) || !node.is_constant(1)) {
    const std::optional<Size> start = whole_size(node.scalar(0)), limit = whole_size(node.scalar(1)),
                              step = whole_size(node.scalar(2));
    if (start && limit && step && *step != 0) {
      const Size count = *step > 0 ? ceil_div(*limit - *start, *step) : ceil_div(*start - *limit, -*step);
      return compute(node.graph(), {dtype, {count}}, [&](const Exprs& index) { return *start + index[0] * *step; });
    }
  }
  // A long double holds every 64-bit integer.
  const auto number = [&](size_t index) -> long double {
    if (!is_real(dtype)) return node.constant_integer(index);
    node.require_one_element(index);
    return node.constant_reals(index)[0];
  };
  const long double span = number(1) - number(0);
  // Reals divide in f32, in which a range from 0 to 0.3 by 0.1 has three elements and not four.
  const long double steps = std::ceil(is_real(dtype) ? static_cast<float>(span / number(2)) : span / number(2));
  if (number(2) == 0 || !(steps <= Graph::kMostElements)) throw BadInput("its range has no end, or is too long");
  return compute(node.graph(), {dtype, {steps > 0 ? static_cast<i64>(steps) : 0}},
                 [&](const Exprs& index) { return node.scalar(0) + index[0] * node.scalar(2); });
}

ValueId shape_of(OnnxNode& node) {
  const auto rank = static_cast<i64>(node.rank());
  const auto place = [&](i64 given) { return std::clamp<i64>(given < 0 ? given + rank : given, 0, rank); };
  const i64 start = place(node.integer("start", 0));
  const i64 end = std::max(start, place(node.integer("end", rank)));
  const Shape sizes = part_of(node.shape(), start, end);
  return add_elements(node.graph(), {DataType::s64, {sizes.size()}}, Exprs(sizes.begin(), sizes.end()));
}

}  // namespace

Operators constant_operators() {
  return {
      {"Constant", {0, [](OnnxNode& node) { return node.graph().add_constant(constant_value(node)); }}},
      {"ConstantOfShape", {1, constant_of_shape}},
      {"Range", {3, range}},
      {"Shape", {1, shape_of}},
      {"Size",
       {1,
        [](OnnxNode& node) {
          return node.graph().add_compute({DataType::s64, {}}, elements_of(node.shape()));
        }}},
  };
}

}  // namespace convtune::onnx_import
