#include "export/shape_tables.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "export/cuda.hpp"
#include "export/fill.hpp"
#include "export/launch_code.hpp"
#include "plan/model_shapes.hpp"

namespace convtune {
namespace {

using TemplateValues = std::map<std::string, std::string>;

// Adds KIND_COUNT and KINDS, and to SHAPES and PORTS.
void add_ports(const ModelPlan& plan, bool is_input, TemplateValues& values) {
  const ModelShapes shapes(plan);
  const std::string kind = is_input ? "INPUT" : "OUTPUT";
  const std::vector<ModelPlan::Port>& ports = is_input ? plan.inputs : plan.outputs;
  values[kind + "_COUNT"] = std::to_string(ports.size());
  std::string& rows = values[kind + "S"];
  for (size_t index = 0; index < ports.size(); ++index) {
    const auto& [name, type] = ports[index];
    const auto shape_at = [&](i64 ModelPlan::Range::*which) {
      const RunSizes sizes = sizes_at(shapes.ranges(), which);
      return (is_input ? shapes.input_at(index, sizes) : shapes.output_at(index, sizes)).shape;
    };
    const Shape least = shape_at(&ModelPlan::Range::least), most = shape_at(&ModelPlan::Range::most);
    const std::string array = fmt::format("k{}Shapes{}", is_input ? "Input" : "Output", index);
    values["SHAPES"] += fmt::format("constexpr int64_t {}[3][kMostRank] = {{{{{}}}, {{{}}}, {{{}}}}};\n", array,
                                    fmt::join(type.shape, ", "), fmt::join(least, ", "), fmt::join(most, ", "));
    rows += fmt::format("    {{\"{0}\", \"{1}\", {2}, {3}[0], {4}, {3}[1], {3}[2]}},\n", c_string_text(name),
                        to_string(type.dtype == DataType::tf32 ? DataType::f32 : type.dtype), type.rank(), array,
                        type.bytes());
    values["PORTS"] += comment_line(
        fmt::format("  {}[{}]  '{}': {}{}", is_input ? "inputs" : "outputs", index, name, to_string(type),
                    least == most ? "" : fmt::format(", from {} to {}", fmt::join(least, "x"), fmt::join(most, "x"))));
  }
}

void add_ranges(const ModelPlan& plan, TemplateValues& values) {
  const auto& [ranges, input_shapes, output_shapes, profiles] = plan.varying;
  const std::vector<std::string> names = range_names(plan);
  values["RANGE_COUNT"] = std::to_string(ranges.size());
  for (const ModelPlan::Range& range : ranges) {
    std::string faults = "0";
    for (const Dim& condition : range.conditions) faults += " | " + size_formula(condition, names);
    values["RANGES"] +=
        fmt::format("    {{{}, {}, []([[maybe_unused]] const int64_t* sizes) -> int64_t {{ return {}; }}}},\n",
                    range.least, range.most, faults);
  }
  for (size_t input = 0; input < input_shapes.size(); ++input) {
    for (size_t axis = 0; axis < input_shapes[input].size(); ++axis) {
      const Dim& size = input_shapes[input][axis];
      if (size.as_number()) continue;
      values["VARYING_INPUTS"] += fmt::format("  if (input == {} && axis == {}) return {};\n", input, axis,
                                              std::ranges::find(names, size.name()) - names.begin());
    }
  }
  for (size_t output = 0; output < output_shapes.size(); ++output) {
    for (size_t axis = 0; axis < output_shapes[output].size(); ++axis) {
      const Dim& size = output_shapes[output][axis];
      if (size.as_number()) continue;
      values["VARYING_OUTPUTS"] +=
          fmt::format("  if (output == {} && axis == {}) return {};\n", output, axis, size_formula(size, names));
    }
  }
}

}  // namespace

std::string formula_function(const Dim& size, const ModelPlan& plan) {
  return fmt::format("[]([[maybe_unused]] const int64_t* sizes) -> int64_t {{ return {}; }}",
                     size_formula(size, range_names(plan)));
}

TemplateValues shape_tables(const ModelPlan& plan) {
  TemplateValues values = {{"SHAPES", ""},          {"PORTS", ""},
                           {"RANGES", ""},          {"VARYING_INPUTS", ""},
                           {"VARYING_OUTPUTS", ""}, {"SIZE_FUNCTIONS", fill_template("sizes.h.in", {})}};
  size_t most_rank = 1;
  for (const bool is_input : {true, false}) {
    add_ports(plan, is_input, values);
    for (const auto& [name, type] : is_input ? plan.inputs : plan.outputs) most_rank = std::max(most_rank, type.rank());
  }
  values["MOST_RANK"] = std::to_string(most_rank);
  add_ranges(plan, values);
  return values;
}

}  // namespace convtune
