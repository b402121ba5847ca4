#include "problem/tensors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <utility>

#include "ir/expr_text.hpp"
#include "plan/launch_plan.hpp"
#include "problem/loop_statement.hpp"
#include "problem/names.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

struct Role {
  std::string meaning, axes;
};

using Roles = std::array<Role, 3>;  // of a, b and out

template <class Spell>
std::string layer_axes(const ProductProblem& problem, std::string_view outer, Spell spell, std::string_view channels) {
  std::string spatial;
  for (size_t i = 0; i < problem.axes.size(); ++i) {
    spatial += fmt::format("[{}]", spell(std::string(axis_name(problem.axes.size(), i).letter)));
  }
  return problem.layout == Layout::nchw ? fmt::format("[{}][{}]{}", outer, channels, spatial)
                                        : fmt::format("[{}]{}[{}]", outer, spatial, channels);
}

Roles convolution_roles(const ProductProblem& problem) {
  const bool swapped = problem.operation == Operation::transposed;
  const std::string inner = std::string(swapped ? "F" : "C") + (problem.groups == 1 ? "" : "/G");
  const auto input = [](const std::string& letter) { return letter; };
  const auto output = [](const std::string& letter) { return letter + "o"; };
  const auto taps = [](const std::string& letter) { return "K" + lowercase(letter); };
  const Role x = {"input", layer_axes(problem, "N", input, "C")};
  const Role w = {"weight tensor", layer_axes(problem, swapped ? "C" : "F", taps, inner)};
  const Role y = {"output", layer_axes(problem, "N", output, "F")};
  const Role dy = {"output gradient", y.axes};
  if (problem.operation == Operation::dgrad) return {dy, w, Role{"input gradient", x.axes}};
  if (problem.operation == Operation::wgrad) return {x, dy, Role{"weight gradient", w.axes}};
  return {x, w, y};
}

Roles gemm_roles(const ProductProblem& problem) {
  const std::string stack = problem.gemm_batch == 1 ? "" : "[batch]";
  return {Role{"matrix A", stack + (problem.trans_a ? "[K][M]" : "[M][K]")},
          Role{"matrix B", stack + (problem.trans_b ? "[N][K]" : "[K][N]")}, Role{"matrix C", stack + "[M][N]"}};
}

TensorInfo bias_of(const ProductProblem& problem) {
  const std::string axis = problem.is_gemm() ? "[N]" : problem.operation == Operation::dgrad ? "[C]" : "[F]";
  if (problem.epilogue.scale && problem.epilogue.bias) {
    return {"bias", "scales and biases", "[2]" + axis, {2, problem.out_channels()}, problem.bias_dtype()};
  }
  return {"bias", problem.epilogue.scale ? "scales" : "biases", axis, {problem.out_channels()}, problem.bias_dtype()};
}

std::string product_of(const ProductProblem& problem) {
  if (const std::optional<PackedWeights>& packed = problem.packed) {
    return fmt::format("a @ {}({} * scales[n][k / {}]).T", to_string(problem.dtype),
                       packed->has_zero_points() ? "(levels - zero_points)" : "levels", packed->group_size);
  }
  if (problem.is_gemm()) return fmt::format("a{} @ b{}", problem.trans_a ? ".T" : "", problem.trans_b ? ".T" : "");
  if (problem.operation == Operation::fprop) return "conv(a, b)";
  return fmt::format("conv_{}(a, b)", to_string(problem.operation));
}

std::string times(float factor) { return factor == 1 ? "" : fmt::format("{} * ", factor); }

Strides strides_at(const Shape& shape, i64 pitch) {
  if (pitch == 0) return {};
  Shape wider = shape;
  wider.back() = pitch;
  return dense_strides(wider);
}

std::vector<TensorInfo> tensors_in(const ProductProblem& problem) {
  const auto [a, b, out] = problem.is_gemm() ? gemm_roles(problem) : convolution_roles(problem);
  std::vector<TensorInfo> tensors = {
      {"a", a.meaning, a.axes, problem.a_shape(), problem.dtype, strides_at(problem.a_shape(), problem.pitch.a)},
      {"b", b.meaning, b.axes, problem.b_shape(), problem.dtype}};
  if (problem.packed) {
    tensors.back() = {"b",
                      "packed matrix B",
                      problem.packed->describe(problem.filters, problem.channels, problem.dtype),
                      {problem.b_bytes()},
                      DataType::u8};
  }
  tensors.back().is_constant = problem.constant_weights;
  if (problem.bias_elements() > 0) tensors.push_back(bias_of(problem));
  if (problem.epilogue.residual) {
    tensors.push_back({"residual", "residual", out.axes, problem.out_shape(), problem.out_dtype,
                       strides_at(problem.out_shape(), problem.pitch.residual)});
  }
  tensors.push_back({"out", out.meaning, out.axes, problem.out_shape(), problem.out_dtype,
                     strides_at(problem.out_shape(), problem.pitch.out), true});
  return tensors;
}

// A model's kernel knows its tensors only as flat arrays, which its formula indexes.
std::vector<TensorInfo> tensors_in(const LoopProblem& problem) {
  std::vector<TensorInfo> tensors;
  const auto add = [&](const auto& array, bool is_output, const std::string& name) {
    tensors.push_back({.argument = name_of(tensor_buffer(tensors.size())),
                       .meaning = is_output ? "output" : "input",
                       .axes = "[offset]",
                       .shape = {array.elements},
                       .dtype = array.dtype,
                       .is_output = is_output,
                       .name = name});
  };
  const LoopNest& nest = problem.nest;
  for (size_t i = 0; i < nest.inputs.size(); ++i) add(nest.inputs[i], false, fmt::format("in{}", i));
  for (size_t i = 0; i < nest.outputs.size(); ++i) add(nest.outputs[i], true, fmt::format("out{}", i));
  if (!problem.statement) return tensors;
  for (size_t i = 0; i < nest.inputs.size(); ++i) {
    tensors[i].name = problem.statement->inputs[i].name;
    tensors[i].shape = problem.statement->inputs[i].shape;
  }
  tensors.back().shape = output_shape(*problem.statement);
  for (TensorInfo& tensor : tensors) tensor.axes.clear();
  return tensors;
}

std::vector<TensorInfo> tensors_in(const AttentionProblem& problem) {
  std::vector<TensorInfo> tensors;
  for (const AttentionTensor& tensor : problem.tensors()) {
    const bool has_keys = tensor.name == "key" || tensor.name == "value";
    const bool has_values = tensor.name == "value" || tensor.name == "output";
    const std::string_view columns = tensor.name == "mask" ? "keys" : has_values ? "value_size" : "head_size";
    tensors.push_back({.argument = name_of(tensor_buffer(tensors.size())),
                       .meaning = std::string(tensor.name),
                       .axes = fmt::format("[batch][heads][{}][{}]", has_keys ? "keys" : "queries", columns),
                       .shape = {tensor.batch, tensor.heads, tensor.rows, tensor.columns},
                       .dtype = problem.dtype,
                       .strides = {tensor.strides.batch, tensor.strides.head, tensor.strides.row, 1},
                       .is_output = tensor.name == "output",
                       .name = std::string(tensor.name)});
  }
  return tensors;
}

std::vector<TensorInfo> tensors_in(const ChainProblem& problem) {
  std::vector<TensorInfo> tensors;
  for (const ChainTensor& tensor : problem.tensors()) {
    const bool is_numbered = problem.layers.size() > 1 && tensor.role >= ChainTensor::Role::weights &&
                             tensor.role <= ChainTensor::Role::output;
    tensors.push_back({.argument = name_of(tensor_buffer(tensors.size())),
                       .meaning = replace_all(to_string(tensor.role), "_", " "),
                       .axes = "",
                       .shape = tensor.type.shape,
                       .dtype = tensor.type.dtype,
                       .strides = strides_at(tensor.type.shape, tensor.pitch),
                       .is_output = tensor.is_output(),
                       .name = std::string(to_string(tensor.role)) + (is_numbered ? std::to_string(tensor.layer) : ""),
                       .is_constant = tensor.is_constant()});
  }
  return tensors;
}

std::string formula_of(const AttentionProblem& problem) {
  const std::string_view mask = problem.mask == AttentionMask::additive ? " + mask"
                                : problem.mask == AttentionMask::causal ? " + causal mask"
                                                                        : "";
  return fmt::format("output = softmax({}query @ key.T{}) @ value, with f32 sums", times(problem.scale), mask);
}

std::string formula_of(const LoopStatement& statement) {
  if (statement.reduction == Reduction::none) return fmt::format("out0 = {}, in f32", statement.expression);
  return fmt::format("out0 = {}({}, axes=[{}]), in f32", to_string(statement.reduction), statement.expression,
                     fmt::join(statement.axes, ", "));
}

std::string formula_of(const LoopProblem& problem) {
  if (problem.statement) return formula_of(*problem.statement);
  std::string text = replace_all(to_string(problem.nest), "\n", "; ");
  const Shape extents = problem.nest.extents();
  for (size_t i = 0; i < extents.size(); ++i) {
    const std::string_view before = i == problem.nest.parallel.size() ? "; reducing over" : i == 0 ? "; for" : ",";
    text += fmt::format("{} i{} < {}", before, i, extents[i]);
  }
  return text;
}

struct EpilogueNames {
  std::string scale = "scale", bias = "bias", residual = "residual", out = "out";
};

std::string with_epilogue(const ProductProblem& problem, const std::string& product, const EpilogueNames& names) {
  const Epilogue& epilogue = problem.epilogue;
  std::string value = times(epilogue.alpha) + product;
  if (epilogue.scale) value += " * " + names.scale;
  if (epilogue.bias) value += " + " + names.bias;
  if (epilogue.formula) value = to_string(*epilogue.formula, {"x", names.residual}) + ", for x = " + value;
  if (epilogue.residual && !epilogue.formula) value += fmt::format(" + {}{}", times(epilogue.beta), names.residual);
  if (epilogue.activation == Activation::leaky_relu) value += fmt::format(", {}", epilogue.slope);
  if (epilogue.activation != Activation::none) value = fmt::format("{}({})", to_string(epilogue.activation), value);
  const std::string_view sums = problem.half_sums ? "f16" : sum_type_name(problem.dtype);
  return fmt::format("{} = {}, with {} sums", names.out, value, sums);
}

std::string formula_of(const ProductProblem& problem) { return with_epilogue(problem, product_of(problem), {}); }

// What the first layer convolves.
std::string first_operand(const ChainProblem& problem) {
  if (const auto& levels = problem.input_levels) {
    const std::string steps = fmt::format("input / {}", levels->scale);
    return levels->zero_point == 0
               ? fmt::format("{}({})", to_string(levels->dtype), steps)
               : fmt::format("{0}(round({1}) + ({2})) - ({2})", to_string(levels->dtype), steps, levels->zero_point);
  }
  if (!problem.prologue) return "input";
  const auto& [scale, shift, formula] = *problem.prologue;
  return to_string(formula, {fmt::format("(input{}{})", scale ? " * scale" : "", shift ? " + shift" : "")});
}

std::string formula_of(const ChainProblem& problem) {
  std::vector<std::string> steps;
  std::string value = first_operand(problem);
  for (const ProductProblem& layer : problem.layers) {
    const std::string number = problem.layers.size() > 1 ? std::to_string(steps.size()) : "";
    std::string product = fmt::format("conv({}, weights{})", value, number);
    if (problem.shortcut && steps.empty()) product = "(" + product + " + conv(shortcut_input, shortcut_weights))";
    value = "output" + number;
    steps.push_back(with_epilogue(layer, product,
                                  {.scale = fmt::format("bias{}[0]", number),
                                   .bias = fmt::format("bias{}[{}]", number, layer.epilogue.scale ? 1 : 0),
                                   .residual = "residual" + number,
                                   .out = value}));
  }
  if (!problem.pool.empty()) steps.push_back(fmt::format("pooled = max_pool({})", value));
  if (problem.moments) steps.push_back(fmt::format("the moments are those of {}, for each image and channel", value));
  return fmt::format("{}", fmt::join(steps, "; "));
}

}  // namespace

i64 TensorInfo::span_bytes() const {
  if (strides.empty()) return elements_of(shape) * size_of(dtype);
  i64 last = 0;
  for (size_t i = 0; i < shape.size(); ++i) last += (shape[i] - 1) * strides[i];
  return (last + 1) * size_of(dtype);
}

std::vector<TensorInfo> tensors_of(const Problem& problem) {
  return problem.visit([](const auto& kind) { return tensors_in(kind); });
}

std::optional<TensorInfo> find_tensor(const Problem& problem, std::string_view argument) {
  for (const TensorInfo& tensor : tensors_of(problem)) {
    if (tensor.argument == argument) return tensor;
  }
  return std::nullopt;
}

std::string formula(const Problem& problem) {
  return problem.visit([](const auto& kind) { return formula_of(kind); });
}

}  // namespace convtune
