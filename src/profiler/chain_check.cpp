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

// How each tensor lies, and the size of its test data. Weights keep the sums near 1.
std::string tensor_rules(const ChainProblem& chain) {
  std::string cases;
  size_t number = 0;
  for (const ChainTensor& tensor : chain.tensors()) {
    const ProductProblem& layer = chain.layers[tensor.layer];
    const i64 run = tensor.type.shape.back();
    const bool is_weight = tensor.role == Role::weights || tensor.role == Role::shortcut_weights;
    const i64 scales = tensor.role == Role::scale                          ? i64{tensor.type.elements()}
                       : tensor.role == Role::bias && layer.epilogue.scale ? i64{layer.filters}
                                                                           : 0;
    const i64 depth = is_weight ? i64{tensor.type.elements() / layer.filters} : 1;
    cases += fmt::format("  if (tensor == {}) return {{Type::{}, {{{}, {}}}, {:#}f, {}, {}}};\n", number++,
                         to_string(tensor.type.dtype), run, std::max(run, tensor.pitch),
                         1 / std::sqrt(static_cast<float>(depth)), scales, tensor.is_constant());
  }
  return fmt::format(
      "struct TensorRule {{\n  Type type;\n  Slice slice;\n  float spread;\n  i64 scales;\n  bool is_constant;\n}};\n"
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
      "  static constexpr bool has_scale = {5}, has_bias = {6};\n{7}}};\n",
      number, layer_members(layer, number_of(chain, Role::weights, number)), number_of(chain, Role::bias, number),
      number_of(chain, Role::residual, number), number_of(chain, Role::output, number), layer.epilogue.scale,
      layer.epilogue.bias, formula_function("operator()", layer.epilogue.output()));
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
  for (const char* file : {"types", "formula", "values", "tally", "nest/allowed", "nest/arrays"}) {
    source += resource(fmt::format("templates/check/{}.cuh", file));
  }
  return source.append(tensor_rules(chain))
      .append(chain_constants(chain))
      .append(resource("templates/check/chain.cuh"));
}

std::string chain_check_source(const ChainProblem& chain) {
  return std::string(resource("templates/check/hardware.cuh")) + portable_chain_check_source(chain);
}

CheckedCall checked_call_of(const ChainProblem& chain) {
  CheckedCall call{.inputs = {}, .outputs = {}, .roundings = [](TestData /*data*/) { return 0.0; }};
  for (const ChainTensor& tensor : chain.tensors()) {
    const reference::Array array(tensor.type.dtype, tensor.span(), 0);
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
