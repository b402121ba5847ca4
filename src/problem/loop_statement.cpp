#include "problem/loop_statement.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ranges>

#include "ir/graph.hpp"
#include "ir/input_shapes.hpp"
#include "ir/walk.hpp"
#include "problem/map_expression.hpp"
#include "problem/names.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// In the order of Reduction.
constexpr std::array<std::string_view, 5> kReductionNames = {"", "sum", "mean", "max", "min"};

Reduction parse_reduction(std::string_view text) {
  const auto* found = std::find(kReductionNames.begin() + 1, kReductionNames.end(), lowercase(trimmed(text)));
  if (found != kReductionNames.end()) return static_cast<Reduction>(found - kReductionNames.begin());
  throw BadInput(fmt::format("--reduce '{}' is not supported; use sum, mean, max or min", text));
}

// What a reduction without --map takes.
std::string only_input(const InputShapes& shapes) {
  if (shapes.size() > 1) throw BadInput("--shapes has several inputs; say how they combine, as with --map 'a * b'");
  const std::string& name = shapes.begin()->first;
  if (name.empty()) return "x";
  if (is_input_name(name)) return name;
  throw BadInput(fmt::format("'{}' cannot name an input; use a letter, then letters, digits and _", name));
}

std::vector<LoopStatement::Input> inputs_named(const std::vector<std::string>& names, InputShapes shapes) {
  if (names.empty()) throw BadInput("--map names no input; write an expression such as 'a * 2'");
  std::vector<LoopStatement::Input> inputs;
  for (const std::string& name : names) {
    const auto given = shapes.extract(names.size() == 1 && shapes.contains("") ? "" : name);
    if (!given) throw BadInput(fmt::format("--shapes lacks the input '{0}' of --map; add {0}=SHAPE", name));
    check_shape(given.mapped());
    inputs.push_back({name, given.mapped()});
  }
  if (shapes.empty()) return inputs;
  throw BadInput(fmt::format("--shapes has '{}', which --map does not use; remove it", shapes.begin()->first));
}

Shape common_shape(const LoopStatement& statement) {
  Shape shape;
  for (const LoopStatement::Input& input : statement.inputs) {
    shape = at_place(fmt::format("the input '{}'", input.name), [&] { return broadcast_shape(shape, input.shape); });
  }
  check_shape(shape);
  return shape;
}

// As in NumPy, a negative axis counts from the end, and the default is all of them.
std::vector<i64> read_axes(const std::optional<std::string>& text, i64 rank) {
  std::vector<i64> axes;
  if (!text) {
    axes.resize(rank);
    std::iota(axes.begin(), axes.end(), 0);
    return axes;
  }
  for (const std::string& item : list_items(*text)) {
    const std::optional<i64> number = parse_integer(item);
    if (!number || *number < -rank || *number >= rank) {
      throw BadInput(fmt::format("--axes has '{}'; give whole numbers from {} to {}", trimmed(item), -rank, rank - 1));
    }
    const i64 index = (*number + rank) % rank;
    if (std::ranges::count(axes, index) > 0) throw BadInput(fmt::format("--axes has axis {} twice; keep one", index));
    axes.push_back(index);
  }
  if (axes.empty()) throw BadInput("--axes is empty; leave it out to reduce over every axis");
  std::ranges::sort(axes);
  return axes;
}

DataType type_in_memory(const std::string& text) {
  const DataType type = parse_data_type(text);
  return type == DataType::tf32 ? DataType::f32 : type;
}

Expr reduced_value(Reduction reduction, const Expr& value, Size count) {
  if (reduction == Reduction::none) return value;
  if (reduction == Reduction::max) return apply(Op::maximum, {value});
  if (reduction == Reduction::min) return apply(Op::minimum, {value});
  const Size divisor = reduction == Reduction::mean ? count : Size(1);
  return apply(Op::sum, {value}) / (divisor.varies() ? to_real(divisor) : Expr(real(divisor)));
}

LoopNest nest_of(const LoopStatement& statement, const Expr& formula) {
  const Shape shape = common_shape(statement);
  const Shape kept = output_shape(statement);
  Shape reduced;
  Exprs index;  // into `shape`; a nest numbers its reduced axes after the others
  for (size_t i = 0; i < shape.size(); ++i) {
    const bool is_reduced = std::ranges::count(statement.axes, static_cast<i64>(i)) > 0;
    index.push_back(axis(is_reduced ? kept.size() + reduced.size() : i - reduced.size(), shape[i]));
    if (is_reduced) reduced.push_back(shape[i]);
  }

  LoopNest nest{.parallel = kept, .reduced = {}, .inputs = {}, .outputs = {}};
  Exprs elements;
  for (const auto& [name, own] : statement.inputs) {
    Exprs at(index.end() - std::ssize(own), index.end());
    for (size_t i = 0; i < own.size(); ++i) at[i] = own[i] == 1 ? 0 : at[i];
    elements.push_back(to_real(read(nest.inputs.size(), statement.dtype, offset_of(at, dense_strides(own)))));
    nest.inputs.push_back({statement.dtype, elements_of(own)});
  }
  Expr value = substitute(formula, elements, Op::variable);
  if (elements_of(reduced) != 1) {
    nest.reduced = reduced;
    value = reduced_value(statement.reduction, value, elements_of(reduced));
  }
  // As a convolution's, an s8 result is rounded and saturates.
  if (statement.out_dtype == DataType::s8) value = clamp(apply(Op::round, {value}), -128, 127);
  nest.outputs.push_back({statement.out_dtype, elements_of(kept), offset_of(axes_of(kept), dense_strides(kept)),
                          converted(value, statement.out_dtype)});
  return normalised(std::move(nest));
}

std::string shapes_flag(const std::vector<LoopStatement::Input>& inputs) {
  std::vector<std::string> entries;
  entries.reserve(inputs.size());
  for (const auto& [name, shape] : inputs) entries.push_back(fmt::format("{}={}", name, fmt::join(shape, "x")));
  return fmt::to_string(fmt::join(entries, ","));
}

}  // namespace

LoopProblem parse_loops(const ProblemFlags& flags) {
  if (flags.axes && !flags.reduce) throw BadInput("--axes needs --reduce sum, mean, max or min");
  if (!flags.shapes) throw BadInput("the inputs' shapes are not given; add --shapes, as in --shapes a=8x64,b=64");
  const InputShapes shapes = at_place("--shapes", [&] { return parse_input_shapes(*flags.shapes); });
  const MapExpression expression = parse_map_expression(flags.map ? *flags.map : only_input(shapes));
  LoopStatement statement{.expression = expression.text, .inputs = inputs_named(expression.names, shapes)};
  if (flags.reduce) {
    statement.reduction = parse_reduction(*flags.reduce);
    statement.axes = read_axes(flags.axes, std::ssize(common_shape(statement)));
  }
  if (flags.dtype) statement.dtype = type_in_memory(*flags.dtype);
  statement.out_dtype = flags.out_dtype ? type_in_memory(*flags.out_dtype) : default_out_dtype(statement.dtype);
  return loops_of(statement);
}

LoopProblem loops_of(const LoopStatement& statement) {
  LoopProblem problem{nest_of(statement, parse_map_expression(statement.expression).value), statement};
  check(problem);
  return problem;
}

std::string_view to_string(Reduction reduction) { return kReductionNames.at(static_cast<size_t>(reduction)); }

Shape output_shape(const LoopStatement& statement) {
  Shape shape = common_shape(statement);
  for (const auto last : std::views::reverse(statement.axes)) shape.erase(shape.begin() + last);
  return shape;
}

std::string to_flags(const LoopStatement& statement) {
  std::vector<std::string> flags;
  if (statement.reduction != Reduction::none) {
    flags.push_back(
        fmt::format("--reduce {} --axes {}", to_string(statement.reduction), fmt::join(statement.axes, ",")));
  }
  if (flags.empty() || !is_input_name(statement.expression))
    flags.push_back("--map " + shell_word(statement.expression));
  flags.push_back("--shapes " + shapes_flag(statement.inputs));
  if (statement.dtype != DataType::f16) flags.push_back(fmt::format("--dtype {}", to_string(statement.dtype)));
  if (statement.out_dtype != default_out_dtype(statement.dtype)) {
    flags.push_back(fmt::format("--out-dtype {}", to_string(statement.out_dtype)));
  }
  return fmt::to_string(fmt::join(flags, " "));
}

void to_json(Json& json, const LoopStatement& statement) {
  const bool reduces = statement.reduction != Reduction::none;
  json = {{"op", reduces ? "reduce" : "map"},
          {"dtype", to_string(statement.dtype)},
          {"out_dtype", to_string(statement.out_dtype)},
          {"map", statement.expression}};
  for (const auto& [name, shape] : statement.inputs) json["shapes"][name] = shape;
  if (!reduces) return;
  json["reduce"] = to_string(statement.reduction);
  json["axes"] = statement.axes;
}

LoopProblem stated_loops_from(const Json& json) {
  const auto text = [&](const char* field) {
    return json.contains(field) ? std::optional(json[field].get<std::string>()) : std::nullopt;
  };
  std::vector<LoopStatement::Input> inputs;
  for (const auto& [name, shape] : json.at("shapes").items()) inputs.push_back({name, shape.get<Shape>()});
  return parse_loops({.dtype = text("dtype"),
                      .out_dtype = text("out_dtype"),
                      .map = text("map"),
                      .reduce = text("reduce"),
                      .axes = json.contains("axes") ? std::optional(json["axes"].dump()) : std::nullopt,
                      .shapes = shapes_flag(inputs)});
}

}  // namespace convtune
