#include "ir/loop_nest.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ir/expr_text.hpp"
#include "ir/walk.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

constexpr i64 kMostPoints = i64{1} << 56;

// How many values an expression can take, going by the axes that it mentions.
double points_of(std::uint64_t axes, const Shape& extents) {
  double points = 1;
  for (size_t i = 0; i < extents.size(); ++i)
    points *= (axes >> i & 1) != 0 ? static_cast<double>(extents[i].typical()) : 1;
  return points;
}

void require_of_nest(bool holds, std::string_view otherwise) {
  if (!holds) throw BadInput(fmt::format("a loop nest {}", otherwise));
}

// Where sizes vary, only at the typical ones. Such a nest comes from a graph, where each axis of an index was proven
// to be in range or got a guard. The same proof for their sum is beyond the bounds that a Size knows.
bool lies_within(const Expr& offset, Size elements) {
  return offset.bounds().least.typical() >= 0 && offset.bounds().most.typical() < elements.typical();
}

void check_nest_node(const Expr& node, const LoopNest& nest, const Shape& extents) {
  const auto index = static_cast<size_t>(node.size().typical());
  require_of_nest(node.op() != Op::load && node.op() != Op::variable, "names a value that is not one of its inputs");
  if (node.op() == Op::axis) {
    require_of_nest(index < extents.size() && node.bounds().most + 1 == extents[index], "uses an axis that it lacks");
  } else if (node.op() == Op::read) {
    require_of_nest(index < nest.inputs.size() && nest.inputs[index].dtype == node.fields().dtype,
                    "reads an input that it lacks");
    require_of_nest(!node.arg(1).as_integer() || lies_within(node.arg(0), nest.inputs[index].elements),
                    "reads past the end of an input");
  }
}

}  // namespace

Shape LoopNest::extents() const {
  Shape all = parallel;
  all.insert(all.end(), reduced.begin(), reduced.end());
  return all;
}

std::uint64_t LoopNest::reduced_axes() const {
  return reduced.empty() ? 0 : ~std::uint64_t{0} >> (kMostAxes - reduced.size()) << parallel.size();
}

Exprs LoopNest::roots() const {
  Exprs all;
  for (const Output& output : outputs) all.insert(all.end(), {output.offset, output.value});
  return all;
}

void LoopNest::set_roots(const Exprs& roots) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].offset = roots.at(2 * i);
    outputs[i].value = roots.at(2 * i + 1);
  }
}

double LoopNest::least_traffic_bytes() const {
  const Shape all = extents();
  std::vector<double> fetched(inputs.size());
  for (const Expr& node : nodes_of(roots(), Op::read)) fetched.at(node.number()) += points_of(node.axes(), all);
  double bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    bytes += std::min(fetched[i], static_cast<double>(inputs[i].elements.typical())) *
             static_cast<double>(size_of(inputs[i].dtype));
  }
  for (const Output& output : outputs) {
    bytes += points_of(output.offset.axes(), all) * static_cast<double>(size_of(output.dtype));
  }
  return bytes;
}

double LoopNest::flops() const {
  const Shape all = extents();
  double total = 0;
  for (const Expr& node : nodes_of(roots()))
    total += node.is_real() && node.op() > Op::read ? points_of(node.axes(), all) : 0;
  return total;
}

void check(const LoopNest& nest) {
  const Shape extents = nest.extents();
  require_of_nest(extents.size() <= kMostAxes / 2 && !nest.outputs.empty(), "has too many axes, or no output");
  i64 points = 1;
  for (const Size extent : extents) {
    require_of_nest(extent.least() >= 1 && extent.most() <= kMostPoints / points,
                    "has an axis that is empty, or over 2^56 points");
    points *= extent.most();
  }
  const auto is_sound = [](const auto& array) {
    return array.elements.typical() >= 1 && array.elements.most() <= kMostPoints && array.dtype != DataType::tf32;
  };
  require_of_nest(std::ranges::all_of(nest.inputs, is_sound) && std::ranges::all_of(nest.outputs, is_sound),
                  "has an array that is empty, too large, or of tf32");
  for (const Expr& node : nodes_of(nest.roots())) check_nest_node(node, nest, extents);
  for (const LoopNest::Output& output : nest.outputs) {
    require_of_nest(!output.offset.is_real() && !output.offset.touches_memory() && !output.offset.has_reduction() &&
                        lies_within(output.offset, output.elements),
                    "writes past the end of an output");
    require_of_nest(output.value.is_real() == is_real(output.dtype),
                    "writes a value of another type than its output's");
  }
}

LoopNest with_sizes(LoopNest nest, const SizeValues& values) {
  nest.parallel = substitute(nest.parallel, values);
  nest.reduced = substitute(nest.reduced, values);
  for (LoopNest::Input& input : nest.inputs) input.elements = substitute(input.elements, values);
  for (LoopNest::Output& output : nest.outputs) output.elements = substitute(output.elements, values);
  nest.set_roots(with_sizes(nest.roots(), values));
  return nest;
}

std::string to_string(const LoopNest& nest) {
  std::vector<std::string> lines;
  for (const LoopNest::Output& output : nest.outputs) {
    lines.push_back(fmt::format("out{}[{}] = {}", lines.size(), to_string(output.offset), to_string(output.value)));
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

void to_json(Json& json, const LoopNest& nest) {
  const auto describe = [](const auto& arrays) {
    Json list = Json::array();
    for (const auto& array : arrays) list.push_back({{"dtype", to_string(array.dtype)}, {"elements", array.elements}});
    return list;
  };
  json = {{"parallel", nest.parallel},
          {"reduced", nest.reduced},
          {"inputs", describe(nest.inputs)},
          {"outputs", describe(nest.outputs)},
          {"body", exprs_to_json(nest.roots())}};
}

void from_json(const Json& json, LoopNest& nest) {
  const auto size_from = [](const Json& size) {
    require_of_nest(size.is_number_integer(), "has a size that is not a whole number");
    return size.get<i64>();
  };
  const auto read_arrays = [&](const Json& list, auto& arrays) {
    for (const Json& array : list) {
      arrays.push_back({data_type_named(array.at("dtype").get<std::string>()), size_from(array.at("elements"))});
    }
  };
  LoopNest found;
  for (const Json& size : json.at("parallel")) found.parallel.push_back(size_from(size));
  for (const Json& size : json.at("reduced")) found.reduced.push_back(size_from(size));
  read_arrays(json.at("inputs"), found.inputs);
  read_arrays(json.at("outputs"), found.outputs);
  const Exprs roots = exprs_from_json(json.at("body"));
  require_of_nest(roots.size() == 2 * found.outputs.size(), "lacks an offset or a value for an output");
  found.set_roots(roots);
  check(found);
  nest = std::move(found);
}

}  // namespace convtune
