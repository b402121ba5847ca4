#include "problem/product_problem.hpp"

#include <algorithm>
#include <functional>

namespace convtune {
namespace {

template <class SizeOf>
Shape layer_shape(const ProductProblem& problem, Size outer, SizeOf size_along, Size channels) {
  Shape shape = {outer};
  for (const Axis& axis : problem.axes) shape.push_back(std::invoke(size_along, axis));
  shape.insert(problem.layout == Layout::nchw ? shape.begin() + 1 : shape.end(), channels);
  return shape;
}

Shape x_shape(const ProductProblem& problem) {
  return layer_shape(problem, problem.batch, &Axis::size, problem.channels);
}

Shape y_shape(const ProductProblem& problem) {
  return layer_shape(
      problem, problem.batch, [&](const Axis& axis) { return problem.y_size(axis); }, problem.filters);
}

Shape w_shape(const ProductProblem& problem) {
  return problem.operation == Operation::transposed
             ? layer_shape(problem, problem.channels, &Axis::filter, problem.group_filters())
             : layer_shape(problem, problem.filters, &Axis::filter, problem.group_channels());
}

Shape matrix_shape(const ProductProblem& problem, Size rows, Size columns, bool transposed) {
  Shape shape = transposed ? Shape{columns, rows} : Shape{rows, columns};
  if (problem.gemm_batch != 1) shape.insert(shape.begin(), problem.gemm_batch);
  return shape;
}

Size bytes_with(const ProductProblem& problem, Size a_elements) {
  return a_elements * size_of(problem.dtype) + problem.b_bytes() +
         problem.bias_elements() * size_of(problem.bias_dtype()) +
         problem.out_elements() * (problem.epilogue.residual ? 2 : 1) * size_of(problem.out_dtype);
}

}  // namespace

Size span_of(const Shape& shape, i64 pitch) {
  return pitch == 0 ? elements_of(shape) : (elements_of(shape) / shape.back() - 1) * pitch + shape.back();
}

Expr Epilogue::output() const {
  if (formula) return *formula;
  return activate(activation, residual ? variable(0) + variable(1) * double{beta} : variable(0), slope);
}

Expr Epilogue::checked_formula(DataType out_dtype) const {
  const Expr given = formula.value_or(variable(0));
  return out_dtype == DataType::s8 ? without_last_rounding(given) : given;
}

Expr Epilogue::smooth_formula(DataType dtype, DataType out_dtype, Size depth) const {
  const bool is_short = dtype == DataType::f16 && out_dtype == DataType::s8 && depth.most() <= kDeepestExactSum;
  return dtype == DataType::s8 || is_short ? without_rounding(checked_formula(out_dtype)) : checked_formula(out_dtype);
}

i64 ProductProblem::taps() const {
  i64 product = 1;
  for (const Axis& axis : axes) product *= axis.filter;
  return product;
}

Shape ProductProblem::a_shape() const {
  if (is_gemm()) return matrix_shape(*this, batch, channels, trans_a);
  return operation == Operation::dgrad ? y_shape(*this) : x_shape(*this);
}

Shape ProductProblem::b_shape() const {
  if (is_gemm()) return matrix_shape(*this, channels, filters, trans_b);
  return operation == Operation::wgrad ? y_shape(*this) : w_shape(*this);
}

Shape ProductProblem::out_shape() const {
  if (is_gemm()) return matrix_shape(*this, batch, filters, false);
  if (operation == Operation::wgrad) return w_shape(*this);
  return operation == Operation::dgrad ? x_shape(*this) : y_shape(*this);
}

Size ProductProblem::a_elements() const { return elements_of(a_shape()); }
Size ProductProblem::b_elements() const { return elements_of(b_shape()); }
Size ProductProblem::b_bytes() const {
  return packed ? Size(packed->layout(filters, channels).bytes) : b_elements() * size_of(dtype);
}
Size ProductProblem::out_elements() const { return elements_of(out_shape()); }

Size ProductProblem::a_span() const { return span_of(a_shape(), pitch.a); }
Size ProductProblem::residual_span() const {
  return epilogue.residual ? span_of(out_shape(), pitch.residual) : Size(0);
}
Size ProductProblem::out_span() const { return span_of(out_shape(), pitch.out); }

Size ProductProblem::tensor_bytes() const {
  const Size skipped = out_span() + residual_span() - out_elements() * (epilogue.residual ? 2 : 1);
  return bytes_with(*this, a_span()) + skipped * size_of(out_dtype);
}

double ProductProblem::flops() const {
  Size windows = batch * gemm_batch;
  for (const Axis& axis : axes) windows *= operation == Operation::transposed ? axis.size : axis.output();
  return 2.0 * real(windows) * real(filters * taps() * group_channels());
}

double ProductProblem::least_traffic_bytes() const {
  if (operation != Operation::fprop && operation != Operation::wgrad) return real(bytes_with(*this, a_elements()));
  i64 needed = batch.typical() * channels.typical();
  // A stride past the filter leaves cells unread.
  for (const Axis& axis : axes) needed *= std::min(axis.size.typical(), axis.output().typical() * axis.filter);
  return real(bytes_with(*this, needed));
}

DataType default_out_dtype(DataType dtype) {
  if (is_float8(dtype)) return DataType::f16;
  return dtype == DataType::tf32 ? DataType::f32 : dtype;
}

Epilogue default_epilogue(Operation operation) {
  return operation == Operation::fprop || operation == Operation::transposed ? Epilogue{} : kNoEpilogue;
}

}  // namespace convtune
