#include "plan/model_shapes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "support/error.hpp"

namespace convtune {
namespace {

using Range = ModelPlan::Range;

bool admits(const Range& range, i64 value) {
  const NamedSize given{range.name, value};
  return value >= range.least && value <= range.most &&
         std::ranges::all_of(range.conditions, [&](const Dim& condition) {
           return condition.at({&given, 1}) == 0;
         });
}

// Says why the range does not admit the value.
std::string what_it_takes(const Range& range, i64 value) {
  const std::string ends = fmt::format("this engine takes {} to {} there", range.least, range.most);
  if (value < range.least || value > range.most) return ends;
  i64 below = value, above = value;
  while (below > range.least && !admits(range, below)) --below;
  while (above < range.most && !admits(range, above)) ++above;
  return fmt::format("{}, but the model cannot take every size between. The nearest are {} and {}", ends, below, above);
}

TensorType port_type_at(const ModelPlan::Port& port, const std::vector<Dim>& shape, const RunSizes& sizes) {
  TensorType type{port.type.dtype, {}};
  for (const Dim& size : shape) type.shape.emplace_back(size.at(sizes));
  return type;
}

std::vector<std::vector<Dim>> fixed_shapes(const std::vector<ModelPlan::Port>& ports) {
  std::vector<std::vector<Dim>> shapes;
  shapes.reserve(ports.size());
  for (const auto& [name, type] : ports) shapes.emplace_back(type.shape.begin(), type.shape.end());
  return shapes;
}

}  // namespace

std::vector<std::string> range_names(const ModelPlan& plan) {
  std::vector<std::string> names(plan.varying.ranges.size());
  std::ranges::transform(plan.varying.ranges, names.begin(), &ModelPlan::Range::name);
  return names;
}

RunSizes sizes_at(const std::vector<Range>& ranges, i64 Range::*which) {
  RunSizes sizes;
  for (const Range& range : ranges) sizes.push_back({range.name, range.*which});
  return sizes;
}

ModelShapes::ModelShapes(const ModelPlan& plan)
    : inputs_(plan.inputs),
      outputs_(plan.outputs),
      ranges_(plan.varying.ranges),
      input_shapes_(plan.varies() ? plan.varying.input_shapes : fixed_shapes(inputs_)),
      output_shapes_(plan.varies() ? plan.varying.output_shapes : fixed_shapes(outputs_)) {
  RunSizes sizes = sizes_at(ranges_, &Range::typical);
  tuned_elements_.push_back(varying_elements(sizes));
  for (const ModelPlan::Profile& profile : plan.varying.profiles) {
    for (size_t range = 0; range < sizes.size(); ++range) sizes[range].value = profile.sizes.at(range);
    tuned_elements_.push_back(varying_elements(sizes));
  }
}

RunSizes ModelShapes::sizes_for(std::span<const i64* const> shapes) const {
  RunSizes sizes = sizes_at(ranges_, &Range::typical);
  if (shapes.empty()) return sizes;
  std::vector<std::optional<std::pair<size_t, size_t>>> places(sizes.size());  // the first input and axis of each
  const auto place_text = [&](size_t input, size_t axis) {
    return fmt::format("axis {} of input '{}'", axis, inputs_[input].name);
  };
  for (size_t input = 0; input < inputs_.size(); ++input) {
    const auto& [name, type] = inputs_[input];
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      const i64 value = shapes[input] != nullptr ? shapes[input][axis] : i64{type.shape[axis]};
      const Dim& size = input_shapes_[input][axis];
      if (size == value) continue;
      if (ranges_.empty()) {
        throw BadInput(fmt::format("input '{}' is {}, and this engine takes {}; compile the model for that size", name,
                                   fmt::join(shapes[input], shapes[input] + type.rank(), "x"),
                                   fmt::join(type.shape, "x")));
      }
      if (const std::optional<i64> fixed = size.as_number())
        throw BadInput(
            fmt::format("{} is {}, and this engine takes only {} there", place_text(input, axis), value, *fixed));
      const auto range = static_cast<size_t>(std::ranges::find(ranges_, size.name(), &Range::name) - ranges_.begin());
      if (const auto& place = places[range]; !place) {
        places[range] = {input, axis};
        sizes[range].value = value;
      } else if (sizes[range].value != value) {
        throw BadInput(fmt::format("{} is {}, and must equal {}, which is {}", place_text(input, axis), value,
                                   place_text(place->first, place->second), sizes[range].value));
      }
    }
  }
  for (size_t range = 0; range < sizes.size(); ++range) {
    const i64 value = sizes[range].value;
    if (admits(ranges_[range], value) || (value == 0 && has_only_empty_outputs(sizes))) continue;
    const auto [input, axis] = places[range].value();
    throw BadInput(
        fmt::format("{} is {}, and {}", place_text(input, axis), value, what_it_takes(ranges_[range], value)));
  }
  return sizes;
}

RunSizes ModelShapes::sizes_for(std::span<const TensorType> types) const {
  if (types.size() != inputs_.size())
    throw BadInput(fmt::format("this engine has {} inputs, not {}", inputs_.size(), types.size()));
  std::vector<std::vector<i64>> numbers;
  numbers.reserve(types.size());
  std::vector<const i64*> shapes;
  for (const TensorType& given : types) {
    const auto& [name, type] = inputs_[shapes.size()];
    if (ranges_.empty() ? given != type : given.dtype != type.dtype || given.rank() != type.rank()) {
      throw BadInput(fmt::format("input '{}' must be {}{}, not {}", name, ranges_.empty() ? "" : "like ",
                                 to_string(type), to_string(given)));
    }
    shapes.push_back(numbers.emplace_back(numbers_of(given.shape)).data());
  }
  return sizes_for(shapes);
}

TensorType ModelShapes::input_at(size_t index, const RunSizes& sizes) const {
  return port_type_at(inputs_[index], input_shapes_[index], sizes);
}

TensorType ModelShapes::output_at(size_t index, const RunSizes& sizes) const {
  return port_type_at(outputs_[index], output_shapes_[index], sizes);
}

size_t ModelShapes::profile_for(const RunSizes& sizes) const {
  if (tuned_elements_.size() == 1) return 0;
  const double elements = varying_elements(sizes);
  const auto ratio = [&](double tuned) { return std::max(tuned / elements, elements / tuned); };
  return std::ranges::min_element(tuned_elements_, {}, ratio) - tuned_elements_.begin();
}

double ModelShapes::varying_elements(const RunSizes& sizes) const {
  double total = 0;
  for (const std::vector<Dim>& shape : input_shapes_) {
    if (std::ranges::all_of(shape, [](const Dim& size) { return size.as_number().has_value(); })) continue;
    double elements = 1;
    for (const Dim& size : shape) elements *= static_cast<double>(size.at(sizes));
    total += elements;
  }
  return total;
}

bool ModelShapes::has_only_empty_outputs(const RunSizes& sizes) const {
  try {
    return std::ranges::all_of(output_shapes_, [&](const std::vector<Dim>& shape) {
      return !shape.empty() &&
             std::ranges::min(shape, {}, [&](const Dim& size) { return size.at(sizes); }).at(sizes) == 0;
    });
  } catch (const BadInput&) {
    return false;  // a formula divides by that 0
  }
}

size_t cheapest_kernel(const std::vector<ModelPlan::Choice>& choices, const RunSizes& sizes) {
  size_t cheapest = choices.at(0).kernel;
  i64 least = INT64_MAX;
  for (const auto& [kernel, cost] : choices) {
    if (const i64 here = cost.at(sizes); here < least) std::tie(cheapest, least) = std::pair(kernel, here);
  }
  return cheapest;
}

size_t kernel_at(const ModelPlan::Step& step, const RunSizes& sizes) {
  return step.choices.empty() ? step.kernel : cheapest_kernel(step.choices, sizes);
}

bool is_empty_run(const RunSizes& sizes) { return std::ranges::count(sizes, 0, &NamedSize::value) > 0; }

ModelPlan at_sizes(ModelPlan plan, const RunSizes& sizes) {
  if (!plan.varies()) return plan;
  const ModelShapes shapes(plan);
  for (size_t index = 0; index < plan.inputs.size(); ++index) plan.inputs[index].type = shapes.input_at(index, sizes);
  for (size_t index = 0; index < plan.outputs.size(); ++index)
    plan.outputs[index].type = shapes.output_at(index, sizes);
  if (is_empty_run(sizes)) {
    plan.steps.clear();
  } else if (const size_t profile = shapes.profile_for(sizes); profile > 0) {
    plan.steps = std::move(plan.varying.profiles[profile - 1].steps);
  }
  std::vector<ModelPlan::Kernel> kernels;
  std::map<size_t, size_t> places;
  for (ModelPlan::Step& step : plan.steps) {
    step.kernel = kernel_at(step, sizes);
    step.choices.clear();
    const auto [entry, is_new] = places.emplace(step.kernel, kernels.size());
    if (is_new) {
      ModelPlan::Kernel& kernel = kernels.emplace_back(std::move(plan.kernels[step.kernel]));
      kernel.plan = at_sizes(std::move(kernel.plan), sizes);
    }
    step.kernel = entry->second;
    for (auto& [buffer, binding] : step.buffers) binding.offset = binding.offset.at(sizes);
  }
  plan.kernels = std::move(kernels);
  plan.varying = {};
  return plan;
}

}  // namespace convtune
