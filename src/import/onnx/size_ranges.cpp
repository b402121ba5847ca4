#include "import/onnx/size_ranges.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace convtune::onnx_import {
namespace {

// An input that the flag leaves out has its typical shape, but for the axes that share a name with one that it gives.
std::vector<Shape> shapes_at_end(const onnx::GraphProto& graph, const InputShapes& given, const InputSizes& typical) {
  std::vector<Shape> shapes;
  std::map<std::string, Size> by_identity;
  InputShapes complete = given;
  if (typical.inputs.size() == 1 && given.size() == 1 && given.contains(""))
    complete = {{typical.inputs[0].info->name(), given.at("")}};
  for (const ModelInput& input : typical.inputs) {
    const auto found = complete.find(input.info->name());
    for (size_t axis = 0; found != complete.end() && axis < found->second.size(); ++axis)
      by_identity.emplace(axis_identity(*input.info, axis), found->second[axis]);
  }
  for (const ModelInput& input : typical.inputs) {
    Shape shape = input.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (const auto found = by_identity.find(axis_identity(*input.info, axis)); found != by_identity.end())
        shape[axis] = found->second;
    }
    complete.emplace(input.info->name(), shape);
  }
  for (const ModelInput& input : input_sizes(graph, {.shapes = complete, .max_shapes = complete}).inputs)
    shapes.push_back(input.shape);
  return shapes;
}

// The nearest values on each side that the model can take.
std::string alternatives_to(i64 value, SizeRange range) {
  constexpr i64 kFurthest = 4096;
  range.least = 1;
  range.most = kLargestRangedSize;
  std::vector<i64> found;
  for (const i64 step : {-1, 1}) {
    i64 other = value + step;
    while (std::abs(other - value) < kFurthest && !range.admits(other)) other += step;
    if (range.admits(other)) found.push_back(other);
  }
  return found.empty() ? "" : fmt::format(", but can take {}", fmt::join(found, " or "));
}

}  // namespace

SizeRanges::SizeRanges(const onnx::GraphProto& graph, const ImportOptions& options) {
  ImportOptions middle = options;
  if (middle.shapes.empty()) middle.shapes = options.max_shapes;
  typical_ = input_sizes(graph, middle);
  if (options.min_shapes.empty() && options.max_shapes.empty()) return;
  if (typical_.replaced_batch) throw BadInput(fmt::format("its batch is fixed; {}", kNeedsOpenAxes));
  const auto ends = [&](std::string_view flag, const InputShapes& given) {
    return at_place(flag, [&] { return shapes_at_end(graph, given, typical_); });
  };
  const std::vector<Shape> least = ends("--min-shapes", options.min_shapes),
                           most = ends("--max-shapes", options.max_shapes);
  std::map<std::string, std::string> names;
  for (size_t input = 0; input < typical_.inputs.size(); ++input) {
    const auto& [info, shape, has_fixed_batch] = typical_.inputs[input];
    const auto is_ordered = [](const Shape& low, const Shape& high) {
      return std::ranges::equal(low, high, always_at_most);
    };
    if (!is_ordered(least[input], shape) || !is_ordered(shape, most[input])) {
      throw BadInput(fmt::format("the shape {} of the input '{}' is not between --min-shapes {} and --max-shapes {}",
                                 shape, info->name(), least[input], most[input]));
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (least[input][axis] == most[input][axis]) continue;
      const auto [entry, is_new] = names.emplace(axis_identity(*info, axis), fmt::format("s{}", names.size()));
      if (is_new) typical_.ranges.push_back({entry->second, least[input][axis], most[input][axis], shape[axis]});
      axes_.push_back({input, axis, entry->second});
    }
  }
}

InputSizes SizeRanges::sizes() const {
  InputSizes sizes = typical_;
  SizeValues values;
  for (const auto& [input, axis, name] : axes_) {
    const SizeRange& range = *std::ranges::find(sizes.ranges, name, &SizeRange::name);
    const std::string place = fmt::format("axis {} of the input '{}'", axis, sizes.inputs[input].info->name());
    for (const i64 value : {range.least, range.typical, range.most}) {
      if (!range.admits(value))
        throw BadInput(fmt::format("the model cannot take {} on {}{}", value, place, alternatives_to(value, range)));
    }
    if (!values.contains(name)) values[name] = at_place(place, [&] { return size_in(range); });
    sizes.inputs[input].shape[axis] = values[name];
  }
  return sizes;
}

SizeRange& SizeRanges::range_named(const std::string& name) {
  return *std::ranges::find(typical_.ranges, name, &SizeRange::name);
}

// Axes that the model does not name alike, or at all, may have to be equal all the same.
bool SizeRanges::tie(Size difference) {
  const std::vector<std::string> names = names_in(difference);
  if (names.size() != 2) return false;
  SizeRange& kept = range_named(names[0]);
  const SizeRange other = range_named(names[1]);
  if (std::tie(kept.least, kept.typical, kept.most) != std::tie(other.least, other.typical, other.most)) return false;
  const Size plain = size_in({kept.name, kept.least, kept.most, kept.typical});
  const SizeValues same = {{kept.name, plain}, {other.name, plain}};
  if (substitute(difference, same) != 0) return false;
  for (const Size condition : other.conditions) kept.conditions.push_back(substitute(condition, same));
  for (RangedAxis& axis : axes_) axis.range = axis.range == other.name ? kept.name : axis.range;
  std::erase_if(typical_.ranges, [&](const SizeRange& range) { return range.name == other.name; });
  return true;
}

bool SizeRanges::demand_zero(const std::vector<Size>& differences) {
  if (std::ranges::any_of(differences, [&](Size difference) { return tie(difference); })) return true;
  bool changed = false;
  for (const Size difference : differences) {
    for (SizeRange& range : typical_.ranges) {
      SizeValues others;
      for (const SizeRange& other : typical_.ranges) {
        if (other.name != range.name) others[other.name] = other.typical;
      }
      const Size condition = substitute(difference, others);
      if (!condition.varies()) continue;
      range.conditions.push_back(condition);
      changed = true;
    }
  }
  return changed;
}

}  // namespace convtune::onnx_import
