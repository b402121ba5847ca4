#include "profiler/check/source.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/walk.hpp"
#include "profiler/check/tiling.hpp"
#include "support/resources.hpp"

namespace convtune {
namespace {

using reference::Layer;
using reference::Tiling;

std::string constant(std::string_view name, i64 value) { return fmt::format("constexpr i64 {} = {};\n", name, value); }

std::string flag(std::string_view name, bool value) { return fmt::format("constexpr bool {} = {};\n", name, value); }

std::string real(std::string_view name, float value) {
  return fmt::format("constexpr float {} = {:.9e}f;\n", name, value);
}

template <typename Enum>
std::string choice(std::string_view type, std::string_view name, Enum value) {
  return fmt::format("constexpr {0} {1} = {0}({2});\n", type, name, static_cast<int>(value));
}

std::string in_namespace(std::string_view name, std::initializer_list<std::string> lines) {
  return fmt::format("namespace {} {{\n{}}}\n", name, fmt::join(lines, ""));
}

std::string layer_constants(const Layer& layer) {
  return in_namespace("layer",
                      {choice("Unknown", "unknown", layer.unknown), flag("channels_last", layer.channels_last)});
}

std::string tile_constants(const Tiling& tiling) {
  // Those that index shared memory are narrow, which keeps that arithmetic in 32 bits.
  const auto narrow = [](std::string_view name, i64 value) {
    return fmt::format("constexpr int {} = {};\n", name, value);
  };
  return in_namespace(
      "tile", {narrow("threads", Tiling::kThreads), narrow("groups", tiling.groups), narrow("rows", tiling.rows),
               narrow("columns", tiling.columns), narrow("thread_rows", tiling.thread_rows),
               narrow("thread_columns", tiling.thread_columns), narrow("step", tiling.step),
               flag("a_depth_first", tiling.a_depth_first), flag("b_depth_first", tiling.b_depth_first)});
}

std::string tensor_constants(const ProductProblem& problem) {
  return in_namespace("tensors",
                      {choice("Type", "operand_type", problem.dtype), choice("Type", "bias_type", problem.bias_dtype()),
                       choice("Type", "out_type", problem.out_dtype)});
}

std::string packed_constants(const ProductProblem& problem) {
  const PackedWeights format = problem.packed.value_or(PackedWeights());
  const i64 depth = problem.packed ? i64{problem.channels} : 1;
  const PackedWeights::Layout layout = format.layout(problem.packed ? i64{problem.filters} : 1, depth);
  return in_namespace("packed", {flag("weights", problem.packed.has_value()), constant("bits", format.bits()),
                                 flag("has_zero_points", format.has_zero_points()), constant("depth", depth),
                                 constant("group_size", format.group_size), constant("groups", layout.groups),
                                 constant("scales", layout.scales), constant("zero_points", layout.zero_points)});
}

std::string epilogue_constants(const ProductProblem& problem) {
  const Epilogue& epilogue = problem.epilogue;
  const Expr formula = epilogue.checked_formula(problem.out_dtype);
  return in_namespace("epilogue",
                      {formula_function("formula", formula), flag("has_formula", epilogue.formula.has_value()),
                       flag("rounds", !nodes_of({formula}, Op::round).empty()), flag("scale", epilogue.scale),
                       flag("bias", epilogue.bias), flag("residual", epilogue.residual),
                       choice("Activation", "activation", epilogue.activation), real("slope", epilogue.slope),
                       real("alpha", epilogue.alpha), real("beta", epilogue.beta)});
}

}  // namespace

std::string formula_function(std::string_view name, const Expr& formula) {
  const Exprs nodes = nodes_of({formula});
  std::string body;
  for (size_t i = 0; i < nodes.size(); ++i) {
    std::vector<std::string> args;
    for (const Expr& arg : nodes[i].args())
      args.push_back(fmt::format("v{}", std::ranges::find(nodes, arg) - nodes.begin()));
    const std::string value = nodes[i].op() == Op::variable ? fmt::format("x{}", nodes[i].number())
                              : nodes[i].as_real()
                                  ? fmt::format("{:.17e}", *nodes[i].as_real())
                                  : fmt::format("op_{}({})", to_string(nodes[i].op()), fmt::join(args, ", "));
    body += fmt::format("  const float v{} = {};\n", i, value);
    // A comparison would lose the NaN that marks a tie.
    if (nodes[i].op() == Op::round) body += fmt::format("  if (v{0} != v{0}) return v{0};\n", i);
  }
  return fmt::format("__device__ inline float {}(float x0, float x1) {{\n{}  return v{};\n}}\n", name, body,
                     nodes.size() - 1);
}

ProductProblem auxiliary_layer(Definition definition, ProductProblem problem) {
  problem.filters = problem.groups = problem.channels;
  problem.out_dtype = problem.dtype;
  problem.half_sums = false;
  problem.layout = Layout::nhwc;
  problem.epilogue = kNoEpilogue;
  if (definition == Definition::max_pool) return problem;
  for (Axis& axis : problem.axes) {
    axis = {.size = axis.size, .filter = definition == Definition::average_pool ? i64{axis.size} : 1};
  }
  problem.epilogue.alpha = 1 / static_cast<float>(problem.taps());
  return problem;
}

std::string portable_check_source(const ProductProblem& problem, Definition definition) {
  const Layer layer = reference::layer_of(problem);
  std::string source(resource("templates/check/types.cuh"));
  source += resource("templates/check/formula.cuh");
  source += resource("templates/check/near_ties.cuh");
  source += layer_constants(layer) + tile_constants(tiling_of(layer)) + tensor_constants(problem) +
            packed_constants(problem) + epilogue_constants(problem);
  if (definition != Definition::product) source += choice("Definition", "definition", definition);
  const char* sums = definition == Definition::product ? "sums" : "auxiliary";
  for (const char* file : {"sizes", "values", "packed", "tally", "inputs", "terms", sums, "epilogue", "compare"}) {
    source += resource(fmt::format("templates/check/{}.cuh", file));
  }
  return source + fmt::format("static_assert(sizeof(Sizes) == {} * sizeof(i64));\n", check_sizes(problem).size());
}

std::vector<i64> check_sizes(const ProductProblem& problem) {
  const Layer layer = reference::layer_of(problem);
  const Tiling tiling = tiling_of(layer);
  std::vector<i64> sizes = {layer.batch, layer.groups, layer.channels, layer.filters, layer.depth()};
  const auto add = [&](std::initializer_list<i64> more) { sizes.insert(sizes.end(), more); };
  const auto add_slice = [&](const Shape& shape, i64 pitch) {
    add({shape.back(), std::max<i64>(pitch, shape.back())});
  };
  for (const reference::LayerAxis& axis : layer.axes)
    add({axis.size, axis.outputs, axis.filter, axis.stride, axis.dilation, axis.pad, axis.tap_step});
  for (const reference::Strides& of : {layer.x, layer.w, layer.y})
    add({of.outer, of.group, of.channel, of.cell[0], of.cell[1], of.cell[2]});
  add({tiling.group_tiles, tiling.row_tiles, tiling.column_tiles, tiling.slices, tiling.slice_depth});
  add_slice(problem.a_shape(), problem.pitch.a);
  add_slice(problem.out_shape(), problem.pitch.residual);
  add_slice(problem.out_shape(), problem.pitch.out);
  add({problem.a_span(), problem.packed ? i64{problem.b_bytes()} : i64{problem.b_elements()}, problem.bias_elements(),
       problem.residual_span(), problem.out_elements(), problem.out_channels(), layer.out_channel_stride()});
  return sizes;
}

}  // namespace convtune
