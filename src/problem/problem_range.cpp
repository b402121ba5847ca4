#include "problem/problem_range.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "problem/loop_statement.hpp"

namespace convtune {
namespace {

// An axis of a tensor. Those with one name move together, and one without a name is fixed.
struct NamedAxis {
  std::string name;
  Size* size = nullptr;  // in the problem
  i64 fixed = 0;         // if it has no such place

  Size value() const { return size != nullptr ? *size : Size(fixed); }
};

using NamedTensors = std::vector<std::pair<std::string, std::vector<NamedAxis>>>;

NamedTensors tensors_to_resize(ProductProblem& problem) {
  if (problem.is_gemm()) {
    const NamedAxis depth{"K", &problem.channels};
    NamedTensors tensors = {{"a", {{"M", &problem.batch}, depth}}, {"b", {depth, {"N", &problem.filters}}}};
    for (auto& [name, axes] : tensors) axes.insert(axes.begin(), {"stack", &problem.gemm_batch});
    return tensors;
  }
  const bool has_groups = problem.groups > 1;
  const NamedAxis channels{has_groups ? "" : "C", &problem.channels}, filters{has_groups ? "" : "F", &problem.filters};
  std::vector<NamedAxis> x = {{"N", &problem.batch}, channels};
  std::vector<NamedAxis> w = {filters, channels};
  if (problem.operation == Operation::transposed) std::swap(w[0], w[1]);
  if (has_groups) w[1] = {"", nullptr, w[1].value() / problem.groups};
  for (Axis& axis : problem.axes) {
    x.push_back({std::string(1, std::string_view("DHW").at(3 - problem.axes.size() + x.size() - 2)), &axis.size});
    w.push_back({"", nullptr, axis.filter});
  }
  return {{"x", x}, {"w", w}};
}

// An axis is named after its place in the shape to which all inputs broadcast.
NamedTensors tensors_to_resize(LoopStatement& statement) {
  const size_t rank =
      std::ranges::max(statement.inputs, {}, [](const auto& input) { return input.shape.size(); }).shape.size();
  NamedTensors tensors;
  for (auto& [name, shape] : statement.inputs) {
    std::vector<NamedAxis>& axes = tensors.emplace_back(name, std::vector<NamedAxis>()).second;
    for (Size& size : shape) axes.push_back({fmt::format("axis{}", rank - shape.size() + axes.size()), &size});
  }
  return tensors;
}

// Calls `change` with the tensors of a copy of the problem, and returns that copy.
template <class Change>
Problem with_changed_tensors(const Problem& problem, const Change& change) {
  if (const auto* loops = problem.as<LoopProblem>(); loops != nullptr && loops->statement) {
    LoopStatement statement = *loops->statement;
    change(tensors_to_resize(statement));
    return loops_of(statement);
  }
  ProductProblem product = problem.product();
  change(tensors_to_resize(product));
  check(product);
  return product;
}

std::string forms_of(const NamedTensors& tensors) {
  std::vector<std::string> forms;
  for (const auto& [name, axes] : tensors) {
    Shape shape;
    for (const NamedAxis& axis : axes) {
      if (axis.name != "stack" || axis.value() != 1) shape.push_back(axis.value());
    }
    forms.push_back(fmt::format("{}={}", name, fmt::join(shape, "x")));
  }
  return fmt::to_string(fmt::join(forms, ","));
}

// The sizes that one end gives to the axes. A 1 that stays 1 gives none, if it may be broadcast.
std::map<std::string, i64> sizes_at_end(const NamedTensors& tensors, const InputShapes& given, bool broadcasts) {
  std::map<std::string, i64> sizes;
  for (auto [name, shape] : given) {
    const auto tensor =
        name.empty() ? tensors.begin() : std::ranges::find(tensors, name, &NamedTensors::value_type::first);
    const bool lacks_stack = tensor != tensors.end() && tensor->second[0].name == "stack" && shape.size() == 2;
    if (lacks_stack) shape.insert(shape.begin(), 1);
    if (tensor == tensors.end() || tensor->second.size() != shape.size())
      throw BadInput(fmt::format("it must be like {}", forms_of(tensors)));
    for (size_t index = 0; index < shape.size(); ++index) {
      const NamedAxis& axis = tensor->second[index];
      const std::string place = fmt::format("axis {} of '{}'", index, tensor->first);
      if (axis.name.empty() && shape[index] != axis.value())
        throw BadInput(fmt::format("{} cannot vary, and must be {}", place, axis.value()));
      if (axis.name.empty() || (lacks_stack && index == 0) || (broadcasts && shape[index] == 1 && axis.value() == 1))
        continue;
      if (const i64 earlier = sizes.emplace(axis.name, shape[index]).first->second; earlier != shape[index])
        throw BadInput(fmt::format("{} is {}, and must equal another that is {}", place, shape[index], earlier));
    }
  }
  return sizes;
}

}  // namespace

ProblemRange::ProblemRange(Problem typical, const InputShapes& least, const InputShapes& most)
    : typical_(std::move(typical)) {
  const bool broadcasts = typical_.as<LoopProblem>() != nullptr;
  with_changed_tensors(typical_, [&](const NamedTensors& tensors) {
    const auto smallest = at_place("--min-shapes", [&] { return sizes_at_end(tensors, least, broadcasts); });
    const auto largest = at_place("--max-shapes", [&] { return sizes_at_end(tensors, most, broadcasts); });
    std::map<std::string, i64> own;
    for (const auto& [tensor, axes] : tensors) {
      for (const NamedAxis& axis : axes) own[axis.name] = std::max<i64>(own[axis.name], axis.value());
    }
    for (const auto& [tensor, axes] : tensors) {
      for (size_t index = 0; index < axes.size(); ++index) {
        const std::string& name = axes[index].name;
        const auto size_or_own = [&](const std::map<std::string, i64>& end) {
          return end.contains(name) ? end.at(name) : own[name];
        };
        const SizeRange range{name, size_or_own(smallest), size_or_own(largest), own[name]};
        if (range.typical < range.least || range.typical > range.most) {
          throw BadInput(fmt::format("the problem's {} is {}, which is not between {} and {}", name, range.typical,
                                     range.least, range.most));
        }
        const auto grows = [&] {
          const auto end = most.find(most.contains(tensor) || tensor != tensors[0].first ? tensor : "");
          return end != most.end() && end->second[index] != 1;
        };
        if (range.least == range.most || (broadcasts && axes[index].value() == 1 && !grows())) continue;
        if (std::ranges::count(ranges_, name, &SizeRange::name) == 0) ranges_.push_back(range);
        varying_axes_.emplace(tensor, name);
      }
    }
  });
  if (ranges_.empty()) throw BadInput("--min-shapes and --max-shapes let no size vary. Leave them out.");
  at(formulas_of(ranges_));  // which checks it
}

Problem ProblemRange::at(const SizeValues& values) const {
  return with_changed_tensors(typical_, [&](const NamedTensors& tensors) {
    for (const auto& [tensor, axes] : tensors) {
      for (const NamedAxis& axis : axes) {
        if (varying_axes_.contains({tensor, axis.name})) *axis.size = values.at(axis.name);
      }
    }
  });
}

}  // namespace convtune
