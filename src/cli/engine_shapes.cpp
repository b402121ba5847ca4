#include "cli/engine_shapes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "support/error.hpp"

namespace convtune {

InputShapes input_shapes_at(const ModelPlan& plan, i64 ModelPlan::Range::*which) {
  const ModelShapes model(plan);
  InputShapes shapes;
  for (size_t index = 0; index < plan.inputs.size(); ++index)
    shapes[plan.inputs[index].name] = model.input_at(index, sizes_at(model.ranges(), which)).shape;
  return shapes;
}

std::string shapes_flag(const ModelPlan& plan, i64 ModelPlan::Range::*which) {
  InputShapes shapes = input_shapes_at(plan, which);
  std::vector<std::string> entries;
  for (const auto& [name, type] : plan.inputs) {
    if (type.rank() > 0) entries.push_back(fmt::format("{}={}", name, fmt::join(shapes[name], "x")));
  }
  return fmt::format("{}", fmt::join(entries, ","));
}

ModelPlan narrowed_to_shapes(ModelPlan plan, const std::optional<std::string>& shapes) {
  if (!shapes) return plan;
  std::vector<TensorType> types(plan.inputs.size());
  std::ranges::transform(plan.inputs, types.begin(), &ModelPlan::Port::type);
  for (const auto& [name, shape] : parse_input_shapes(*shapes)) {
    const bool is_only = name.empty() && types.size() == 1;
    const auto input = is_only ? plan.inputs.begin() : std::ranges::find(plan.inputs, name, &ModelPlan::Port::name);
    if (input == plan.inputs.end())
      throw BadInput(fmt::format("--shapes must name the engine's inputs, as in {}",
                                 shapes_flag(plan, &ModelPlan::Range::typical)));
    types[input - plan.inputs.begin()].shape = shape;
  }
  const ModelShapes model(plan);
  return at_sizes(std::move(plan), model.sizes_for(types));
}

size_t distinct_kernels(const ModelPlan& plan) {
  std::set<size_t> kernels;
  for (const ModelPlan::Step& step : plan.steps) kernels.insert(step.kernel);
  return kernels.size();
}

}  // namespace convtune
