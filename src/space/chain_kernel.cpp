#include "space/chain_kernel.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "space/cost.hpp"

namespace convtune {
namespace {

constexpr i64 kPartialMomentsBytes = 16;
constexpr i64 kMergingThreads = 256;

std::string layer_code(const ProductProblem& layer, size_t number) {
  const Axis y = layer.axes.size() > 1 ? layer.axes[layer.axes.size() - 2] : Axis{};
  const Axis& x = layer.axes.back();
  const Epilogue& epilogue = layer.epilogue;
  std::string code = fmt::format("struct Layer{} {{\n  static constexpr int channels = {}, filters = {};\n", number,
                                 layer.channels, layer.filters);
  for (const auto& [axis, size, letter, side] :
       {std::tuple(y, "height", 'y', "top"), std::tuple(x, "width", 'x', "left")}) {
    if (!axis.size.varies())
      code += fmt::format("  static constexpr int {0} = {1}, out_{0} = {2};\n", size, axis.size, axis.output());
    code +=
        fmt::format("  static constexpr int filter_{0} = {3}, stride_{1} = {4}, dilation_{1} = {5}, pad_{2} = {6};\n",
                    size, letter, side, axis.filter, axis.stride, axis.dilation, axis.pad_begin);
  }
  Epilogue without_six = epilogue;
  if (epilogue.activation == Activation::relu6) without_six.activation = Activation::relu;
  const SplitFormula formula(without_six);
  return code + fmt::format(
                    "  static constexpr bool has_scale = {}, has_bias = {}, has_residual = {}, ends_in_relu = {}, "
                    "ends_at_six = {};\n  "
                    "static {}}};\n",
                    epilogue.scale, epilogue.bias, epilogue.residual, formula.ends_in_relu, without_six != epilogue,
                    formula_code("apply", formula.before_relu, layer.dtype));
}

}  // namespace

Kernel kernel_for(const ChainProblem& chain) {
  Kernel kernel;
  kernel.add_constants({{"Index", "using", "int"},
                        bits_type("Element", chain.dtype()),
                        bits_type("Out", chain.dtype()),
                        {"Bias", "using", "unsigned short"},
                        {"Sum", "using", chain.dtype() == DataType::s8 ? "int" : "float"},
                        format_constant("format", chain.dtype()),
                        format_constant("out_format", chain.dtype())});
  for (size_t i = 0; i < chain.layers.size(); ++i) kernel.prelude += layer_code(chain.layers[i], i);
  return kernel;
}

void add_chain_tensor(Kernel& kernel, const std::string& name, const ChainProblem& chain, ChainTensor::Role role,
                      size_t layer) {
  const std::string type = role >= ChainTensor::Role::output ? "char" : "const char";
  if (chain.has(role, layer)) return kernel.add_argument(name, type, Pointer{chain.buffer_of(role, layer)});
  kernel.null_members.emplace_back(name, type);
}

void add_prologue(Kernel& kernel, const ChainProblem& chain) {
  const ChainProblem::Prologue& prologue = *chain.prologue;
  kernel.prelude += formula_code("prologue_formula", prologue.formula, chain.dtype());
  for (const auto& [name, role, table] : {std::tuple("scale", ChainTensor::Role::scale, prologue.scale),
                                          std::tuple("shift", ChainTensor::Role::shift, prologue.shift)}) {
    kernel.add_constants({{fmt::format("has_input_{}", name), table.has_value()},
                          format_constant(fmt::format("{}_format", name), table ? table->dtype : DataType::f32),
                          {fmt::format("{}_per_image", name), table && table->per_image}});
    add_chain_tensor(kernel, name, chain, role);
  }
}

void add_pool(Kernel& kernel, const ChainProblem& chain) {
  for (const auto& [window, size, letter] :
       {std::tuple(chain.pool[0], "height", 'y'), std::tuple(chain.pool[1], "width", 'x')}) {
    kernel.add_constants({{fmt::format("pooled_{}", size), window.output()},
                          {fmt::format("pool_window_{}", letter), window.filter},
                          {fmt::format("pool_stride_{}", letter), window.stride},
                          {fmt::format("pool_pad_{}", letter), window.pad_begin}});
  }
  kernel.add_argument("pooled", "Out", Pointer{chain.buffer_of(ChainTensor::Role::pooled)});
}

Size partial_moments_bytes(const ChainProblem& chain, Size parts) {
  return kPartialMomentsBytes * chain.layers.back().batch * parts * chain.layers.back().filters;
}

Kernel merging_kernel(const ChainProblem& chain, Size parts, const Pointer& partial_moments) {
  const ProductProblem& last = chain.layers.back();
  const auto lanes = static_cast<i64>(
      std::bit_ceil(static_cast<std::uint64_t>(std::min(kMergingThreads, ceil_div(parts.typical(), 4)))));
  Kernel kernel = kernel_for(chain);
  kernel.headers = {"fused/merge_moments.cuh"};
  kernel.add_constants({{"batch", last.batch},
                        {"filters", last.filters},
                        {"image_pixels", image_pixels(last)},
                        {"image_parts", parts},
                        {"lanes", lanes},
                        {"with_variance", chain.moments->with_variance},
                        format_constant("moments_format", chain.moments->dtype)});
  kernel.add_argument("partial_moments", "const char", partial_moments);
  add_chain_tensor(kernel, "mean", chain, ChainTensor::Role::mean);
  add_chain_tensor(kernel, "variance", chain, ChainTensor::Role::variance);
  kernel.launch.suffix = "_merge_moments";
  kernel.launch.block[0] = kMergingThreads;
  kernel.launch.shared_bytes = lanes > 32 ? kMergingThreads / 32 * 8 : 0;
  kernel.launch.grid[0] = ceil_div(last.batch * last.filters * lanes, kMergingThreads);
  return kernel;
}

double merging_us(const ChainProblem& chain, const Device& device, Size parts) {
  return streaming_us(device, real(partial_moments_bytes(chain, parts))) - kDependentLaunchSavesUs;
}

}  // namespace convtune
