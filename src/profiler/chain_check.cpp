#include "profiler/chain_check.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "problem/names.hpp"
#include "profiler/check/source.hpp"
#include "reference/naive_kernel.hpp"
#include "support/resources.hpp"

namespace convtune {
namespace {

using Role = ChainTensor::Role;

constexpr i64 kMostNaiveChainBlocks = 1 << 13;
constexpr i64 kEstimateBytes = 8;

// The tensor's place among the chain's, or -1.
i64 number_of(const ChainProblem& chain, Role role, size_t layer = 0) {
  return chain.has(role, layer) ? static_cast<i64>(*chain.place_of(role, layer)) : -1;
}

// The deviation of test data that uses a type's range.
float typical_size(DataType dtype) { return dtype == DataType::s8 ? 40 : 1; }

// Weights keep the sums near 1. In a chain with levels, the scales bring them to the outputs' size instead.
float spread_of(const ChainProblem& chain, const ChainTensor& tensor) {
  const ProductProblem& layer = chain.layers[tensor.layer];
  if (tensor.role == Role::input && chain.input_levels)
    return typical_size(chain.input_levels->dtype) * chain.input_levels->scale;
  if (tensor.role == Role::bias) return typical_size(layer.out_dtype);
  const bool is_weight = tensor.role == Role::weights || tensor.role == Role::shortcut_weights;
  if (!is_weight || chain.has_levels()) return typical_size(tensor.type.dtype);
  return 1 / std::sqrt(static_cast<float>(i64{tensor.type.elements() / layer.filters}));
}

float typical_scale(const ChainProblem& chain, const ProductProblem& layer) {
  const float input = typical_size(chain.input_levels ? chain.input_levels->dtype : layer.dtype);
  const float depth = chain.has_levels() ? static_cast<float>(i64{layer.weights_of_a_channel()}) : 1;
  return typical_size(layer.out_dtype) / (input * typical_size(layer.dtype) * std::sqrt(depth));
}

// How each tensor lies, and the size of its test data.
std::string tensor_rules(const ChainProblem& chain) {
  std::string cases;
  size_t number = 0;
  for (const ChainTensor& tensor : chain.tensors()) {
    const ProductProblem& layer = chain.layers[tensor.layer];
    const i64 run = tensor.type.shape.back();
    const i64 scales = tensor.role == Role::scale                          ? i64{tensor.type.elements()}
                       : tensor.role == Role::bias && layer.epilogue.scale ? i64{layer.filters}
                                                                           : 0;
    cases += fmt::format("  if (tensor == {}) return {{Type::{}, {{{}, {}}}, {:#}f, {:#}f, {}, {}}};\n", number++,
                         to_string(tensor.type.dtype), run, std::max(run, tensor.pitch), spread_of(chain, tensor),
                         typical_scale(chain, layer), scales, tensor.is_constant());
  }
  return fmt::format(
      "struct TensorRule {{\n  Type type;\n  Slice slice;\n  float spread, scale;\n  i64 scales;\n  bool "
      "is_constant;\n}};\n"
      "__device__ inline TensorRule rule_of(int tensor) {{\n{}  return {{Type::f32, {{1, 1}}}};\n}}\n",
      cases);
}

// Members that describe a window over three axes.
std::string window_members(std::vector<Axis> axes) {
  axes.insert(axes.begin(), 3 - axes.size(), Axis{});
  std::vector<std::string> listed;
  i64 taps = 1;
  i64 in_pixels = 1;
  i64 out_pixels = 1;
  for (const Axis& axis : axes) {
    listed.push_back(fmt::format("Axis{{{}, {}, {}, {}, {}, {}}}", axis.size, axis.output(), axis.filter, axis.stride,
                                 axis.dilation, axis.pad_begin));
    taps *= axis.filter;
    in_pixels *= axis.size;
    out_pixels *= axis.output();
  }
  return fmt::format(
      "  static constexpr i64 taps = {}, in_pixels = {}, out_pixels = {};\n"
      "  __device__ static Axis axis(int i) {{ return i == 0 ? {} : i == 1 ? {} : {}; }}\n",
      taps, in_pixels, out_pixels, listed[0], listed[1], listed[2]);
}

std::string layer_members(const ProductProblem& layer, i64 weights) {
  return window_members(layer.axes) + fmt::format(
                                          "  static constexpr i64 channels = {}, filters = {}, groups = {};\n"
                                          "  static constexpr int weights = {};\n",
                                          layer.channels, layer.filters, layer.groups, weights);
}

std::string layer_struct(const ChainProblem& chain, size_t number) {
  if (number >= chain.layers.size()) return fmt::format("using Layer{} = Layer0;\n", number);
  const ProductProblem& layer = chain.layers[number];
  return fmt::format(
      "struct Layer{0} {{\n{1}  static constexpr int number = {0}, bias = {2}, residual = {3}, output = {4};\n"
      "  static constexpr bool has_scale = {5}, has_bias = {6};\n  static constexpr Type out_type = "
      "Type::{8};\n{7}}};\n",
      number, layer_members(layer, number_of(chain, Role::weights, number)), number_of(chain, Role::bias, number),
      number_of(chain, Role::residual, number), number_of(chain, Role::output, number), layer.epilogue.scale,
      layer.epilogue.bias, formula_function("operator()", layer.epilogue.output()), to_string(layer.out_dtype));
}

std::string level_constants(const ChainProblem& chain) {
  const ChainProblem::Levels levels = chain.input_levels.value_or(ChainProblem::Levels{chain.dtype()});
  return fmt::format(
      "constexpr Type kLevelType = Type::{};\nconstexpr float kLevelScale = {:#}f, kZeroPoint = {};\n"
      "using WeightBits = unsigned {};\n",
      to_string(levels.dtype), levels.scale, levels.zero_point, size_of(chain.dtype()) == 1 ? "char" : "short");
}

std::string chain_constants(const ChainProblem& chain) {
  const ChainProblem::Prologue prologue = chain.prologue.value_or(ChainProblem::Prologue());
  return fmt::format(
      "constexpr Type kType = Type::{};\nconstexpr i64 kImages = {};\nconstexpr int kTensorCount = {};\n"
      "constexpr bool kPlanarInput = {}, kPlanarOutput = {}, kHasPrologue = {}, kScalePerImage = {}, kShiftPerImage = "
      "{};\n"
      "constexpr int kScale = {}, kShift = {}, kShortcutInput = {}, kPooled = {}, kMean = {}, kVariance = {};\n"
      "struct Prologue {{\n{}}};\n{}{}{}using Last = Layer{};\nstruct Shortcut {{\n{}}};\nstruct Pool {{\n{}}};\n",
      to_string(chain.dtype()), chain.layers[0].batch, chain.tensors().size(), chain.planar_input.has_value(),
      chain.planar_output, chain.prologue.has_value(), prologue.scale && prologue.scale->per_image,
      prologue.shift && prologue.shift->per_image, number_of(chain, Role::scale), number_of(chain, Role::shift),
      number_of(chain, Role::shortcut_input), number_of(chain, Role::pooled), number_of(chain, Role::mean),
      number_of(chain, Role::variance), formula_function("operator()", prologue.formula), layer_struct(chain, 0),
      layer_struct(chain, 1), layer_struct(chain, 2), chain.layers.size() - 1,
      layer_members(chain.shortcut.value_or(chain.layers[0]), number_of(chain, Role::shortcut_weights)),
      window_members(chain.pool));
}

}  // namespace

std::string portable_chain_check_source(const ChainProblem& chain) {
  std::string source;
  for (const char* file : {"types", "formula", "chain_rounding", "values", "tally", "nest/allowed", "nest/arrays"}) {
    source += resource(fmt::format("templates/check/{}.cuh", file));
  }
  return source.append(tensor_rules(chain))
      .append(level_constants(chain))
      .append(chain_constants(chain))
      .append(resource("templates/check/chain.cuh"));
}

std::string chain_check_source(const ChainProblem& chain) {
  return std::string(resource("templates/check/hardware.cuh")) + portable_chain_check_source(chain);
}

CheckedCall checked_call_of(const ChainProblem& chain) {
  CheckedCall call{.inputs = {}, .outputs = {}, .roundings = [](TestData /*data*/) { return 0.0; }};
  for (const ChainTensor& tensor : chain.tensors()) {
    reference::Array array(tensor.type.dtype, tensor.span(), 0);
    array.is_real = 1;  // s8 too, since its levels are rounded reals
    if (tensor.is_output()) {
      call.outputs.push_back(array);
    } else {
      call.inputs.at.at(call.inputs.count++).array = array;
    }
  }
  call.scratch_bytes = {kEstimateBytes * chain.layers[0].a_elements(), 0};
  for (size_t i = 0; i < chain.layers.size(); ++i) {
    i64& bytes = call.scratch_bytes[(i + 1) % 2];
    bytes = std::max<i64>(bytes, kEstimateBytes * chain.layers[i].out_elements());
  }
  call.stages = static_cast<int>(chain.layers.size()) + 2;
  call.naive_blocks =
      std::min(ceil_div(call.scratch_bytes[1] / kEstimateBytes, NaiveKernel::kThreads), kMostNaiveChainBlocks);
  return call;
}

}  // namespace convtune
