#include "space/kernel.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "problem/names.hpp"
#include "space/cost.hpp"
#include "space/scalar_code.hpp"

namespace convtune {

bool needs_wide_index(const Product& product) {
  // Tiles reach past the edges before their accesses are masked.
  constexpr double kOverhang = 1024;
  const auto extent = [](const Sweep& axis) {
    return real(std::max(axis.size.most(), axis.whole_extent().most()) + std::max<i64>(0, axis.lead()));
  };
  const Tensor& windowed = product.windowed();
  const double cell =
      real(windowed.bytes().most()) / real((windowed.element_bytes * windowed.rows * windowed.cells).most());
  const double rows = real(windowed.rows.most()) * extent(product.frames()) * extent(product.height());
  const double overhanging_rows = product.height().outputs != 1 ? kOverhang : 0;
  double most = ((rows + overhanging_rows) * extent(product.width()) + kOverhang) * cell;
  for (const Tensor* tensor : {&product.input, &product.weights, &product.output}) {
    const bool tiled_by_rows = tensor->order.front() == TensorAxis::group;
    const i64 pitch = std::max({tiled_by_rows ? tensor->stride(TensorAxis::row).most() : 0,
                                tensor->stride(TensorAxis::cell).most(), tensor->stride(TensorAxis::channel).most()});
    most = std::max(most, real(tensor->bytes().most() / tensor->element_bytes) + kOverhang * real(pitch));
  }
  const double residual =
      (real((product.output.rows * product.output.cells).most()) + kOverhang) * real(product.pitch.residual);
  return std::max(most, residual) >= 0x1p31;
}

namespace {

void add_types(Kernel& kernel, const Product& product) {
  kernel.add_constants({{"Index", "using", needs_wide_index(product) ? "long long" : "int"},
                        bits_type("Element", product.dtype),
                        bits_type("Out", product.out_dtype),
                        bits_type("Bias", product.epilogue.bias_dtype(product.out_dtype)),
                        {"Sum", "using", product.dtype == DataType::s8 ? "int" : "float"},
                        format_constant("format", product.dtype),
                        format_constant("out_format", product.out_dtype)});
}

void add_sweep(Kernel& kernel, const Sweep& sweep, std::string_view size, char axis, std::string_view side) {
  kernel.add_constants({{size, sweep.size},
                        {fmt::format("out_{}", size), sweep.outputs},
                        {fmt::format("positions_{}", axis), sweep.positions()},
                        {fmt::format("filter_{}", size), sweep.filter},
                        {fmt::format("stride_{}", axis), sweep.stride},
                        {fmt::format("dilation_{}", axis), sweep.dilation},
                        {fmt::format("pad_{}", side), sweep.pad},
                        {fmt::format("lead_{}", side), sweep.lead()}});
}

void add_layout(Kernel& kernel, std::string_view name, const Tensor& tensor) {
  kernel.add_constants({{fmt::format("{}_group_stride", name), tensor.stride(TensorAxis::group)},
                        {fmt::format("{}_row_stride", name), tensor.stride(TensorAxis::row)},
                        {fmt::format("{}_cells", name), tensor.cells},
                        {fmt::format("{}_rows_adjoin", name),
                         tensor.stride(TensorAxis::row) == tensor.cells * tensor.stride(TensorAxis::cell)},
                        {fmt::format("{}_channels_adjoin", name), tensor.stride(TensorAxis::channel) == 1},
                        {fmt::format("{}_cell_stride", name), tensor.stride(TensorAxis::cell)},
                        {fmt::format("{}_channel_stride", name), tensor.stride(TensorAxis::channel)}});
}

void add_epilogue(Kernel& kernel, const Product& product) {
  const Epilogue& epilogue = product.epilogue;
  const SplitFormula formula(epilogue);
  kernel.prelude = formula_code("apply_formula", formula.before_relu, product.dtype);
  // These count only where they differ, which they cannot if the channels vary.
  const i64 run = product.output.channels.typical() * (product.pitch != Pitches{} ? product.groups() : 1);
  const auto pitch_or_dense = [&](i64 pitch) { return pitch != 0 ? pitch : run; };
  kernel.add_constants({{"alpha", epilogue.alpha},
                        {"has_scale", epilogue.scale},
                        {"has_bias", epilogue.bias},
                        {"terms", product.filters_formula() * (product.is_stacked() ? 1 : product.groups())},
                        {"has_residual", epilogue.residual},
                        {"ends_in_relu", formula.ends_in_relu},
                        {"output_run", run},
                        {"output_pitch", pitch_or_dense(product.pitch.out)},
                        {"residual_pitch", pitch_or_dense(product.pitch.residual)}});
}

}  // namespace

Constant::Constant(std::string_view field, i64 number)
    : name(field),
      type(number > std::numeric_limits<int>::max() ? "long long" : "int"),
      spelling(std::to_string(number)) {}

Constant::Constant(std::string_view field, Size size) : Constant(field, size.typical()) {
  if (size.varies()) varying = size;
}

Constant::Constant(std::string_view field, bool flag) : name(field), type("bool"), spelling(flag ? "true" : "false") {}

Constant::Constant(std::string_view field, float number) : Constant(field, "float", fmt::format("{:#}f", number)) {}

Constant::Constant(std::string_view field, std::string_view cpp_type, std::string cpp_value)
    : name(field), type(cpp_type), spelling(std::move(cpp_value)) {}

Constant format_constant(std::string_view name, DataType type) {
  return {name, "Format", fmt::format("Format::{}", to_string(type))};
}

Constant bits_type(std::string_view name, DataType type) {
  const i64 bytes = size_of(type);
  return {name, "using", bytes == 1 ? "unsigned char" : bytes == 2 ? "unsigned short" : "unsigned int"};
}

SplitFormula::SplitFormula(const Epilogue& epilogue)
    : ends_in_relu(epilogue.activation == Activation::relu || epilogue.activation == Activation::relu6) {
  Epilogue rest = epilogue;
  if (ends_in_relu) rest.activation = Activation::none;
  before_relu = epilogue.activation == Activation::relu6 ? min(rest.output(), 6.0) : rest.output();
  if (epilogue.formula && before_relu.op() == Op::max && before_relu.arg(1).as_real() == 0.0) {
    before_relu = Expr(before_relu.arg(0));
    ends_in_relu = true;
  }
}

std::string formula_code(std::string_view name, const Expr& formula, DataType dtype) {
  ScalarCode code(dtype == DataType::f32 ? Maths::exact : Maths::fast);
  code.define(variable(0), "x");
  code.define(variable(1), "residual");
  code.line(fmt::format("return {};", code.value(formula)));
  return fmt::format("__device__ __forceinline__ float {}(float x, float residual) {{\n{}}}\n", name, code.text());
}

void Kernel::add_argument(std::string name, std::string type, decltype(Argument::value) value) {
  launch.arguments.push_back({std::move(name), std::move(value)});
  argument_types.push_back(std::move(type));
}

void Kernel::add_constants(const std::vector<Constant>& more) {
  for (const Constant& constant : more) {
    std::erase_if(constants, [&](const Constant& earlier) { return earlier.name == constant.name; });
    constants.push_back(constant);
  }
}

Kernel kernel_for(const Product& product) {
  Kernel kernel;
  kernel.null_members = {{"bias", "const Bias"},
                         {"input", "const Element"},
                         {"weights", "const Element"},
                         {"residual", "const Out"},
                         {"output", "Out"}};
  add_types(kernel, product);
  kernel.add_constants({{"wgrad", product.wgrad},
                        {"transposed", product.is_transposed()},
                        {"groups", product.input.groups},
                        {"has_groups", product.input.groups != 1},
                        {"stacked", product.is_stacked()},
                        {"pixels", product.pixels()},
                        {"group_filters", product.filters_formula()},
                        {"taps", product.taps()},
                        {"window_channels", product.windowed().channels},
                        {"group_channels", product.channels_formula()},
                        {"outputs", product.output.elements()},
                        {"batch", product.windowed().rows},
                        {"dynamic_batch", product.dynamic_batch},
                        {"varies", product.dynamic_batch || product.varies()},
                        {"constant_weights", product.constant_weights},
                        {"image_pixels", product.image_pixels()},
                        {"channels", product.channels()},
                        {"input_pitch", product.has_input_pitch() ? product.pitch.a : product.channels()}});
  add_sweep(kernel, product.frames(), "frames", 'z', "front");
  add_sweep(kernel, product.height(), "height", 'y', "top");
  add_sweep(kernel, product.width(), "width", 'x', "left");
  kernel.add_constants(
      {{"volume", product.is_volume()}, {"padded", product.is_padded()}, {"pointwise", product.is_pointwise()}});
  add_layout(kernel, "input", product.input);
  add_layout(kernel, "weight", product.weights);
  add_layout(kernel, "output", product.output);
  kernel.add_constants({{"input_transposed", product.input_transposed()},
                        {"weights_transposed", product.weights_transposed()},
                        {"input_vector", product.input_vector()},
                        {"weight_vector", product.weight_vector()},
                        {"store_vector", product.store_vector()}});
  add_epilogue(kernel, product);
  return kernel;
}

void add_terms(Kernel& kernel, const Product& product) {
  if (product.epilogue.bias_tables() > 0) kernel.add_argument("bias", "const Bias", product.bias);
}

void add_operands(Kernel& kernel, const Product& product) {
  if (product.wgrad) kernel.add_argument("weights", "const Element", product.weights.at);
  kernel.add_argument("input", "const Element", product.input.at);
  if (!product.wgrad) kernel.add_argument("weights", "const Element", product.weights.at);
}

void add_output(Kernel& kernel, const Product& product) {
  if (product.epilogue.residual) kernel.add_argument("residual", "const Out", product.residual);
  if (product.keeps_output()) kernel.add_argument("output", "Out", product.output.at);
}

void add_tensors(Kernel& kernel, const Product& product, i64 shares) {
  if (shares == 1) add_terms(kernel, product);
  add_operands(kernel, product);
  if (shares == 1) add_output(kernel, product);
}

std::string pixel_loader(const Product& product) {
  return product.input_transposed() ? "loaders/transposed_pixels.cuh" : "loaders/window_pixels.cuh";
}

std::string weight_loader(const Product& product) {
  return product.wgrad ? "loaders/window_weights.cuh" : "loaders/weights.cuh";
}

}  // namespace convtune
