#include "import/onnx/batch_change.hpp"

#include <algorithm>
#include <tuple>

#include "import/onnx/building.hpp"

namespace convtune::onnx_import {

ValueId BatchChange::add_input(Graph& graph, std::string name, TensorType own_type) {
  const bool is_batched = own_type.rank() > 0 && own_type.shape[0] == own_batch_;
  if (is_batched) own_type.shape[0] = new_batch_;
  const ValueId input = graph.add_input(std::move(name), std::move(own_type));
  if (is_batched) places_[input] = {};
  return input;
}

std::optional<size_t> BatchChange::batch_axis(ValueId value) const {
  return holds_batch(value) ? std::optional(places_.at(value).axis) : std::nullopt;
}

i64 BatchChange::outer_elements(const Graph& graph, ValueId value) const {
  const Place& place = places_.at(value);
  return elements_of(part_of(graph.shape(value), 0, place.axis)) * place.outer;
}

std::optional<size_t> BatchChange::changed_axis(const Shape& own, const Shape& shape) const {
  if (own.size() != shape.size() || own == shape || elements_of(own) == 0) return std::nullopt;
  const size_t changed = std::ranges::mismatch(own, shape).in1 - own.begin();
  const bool follows_batch = own[changed] % own_batch_ == 0 && shape[changed] % new_batch_ == 0 &&
                             own[changed] / own_batch_ == shape[changed] / new_batch_;
  if (!follows_batch || part_of(own, changed + 1) != part_of(shape, changed + 1)) return std::nullopt;
  return changed;
}

void BatchChange::follow(const Graph& graph, const std::string& origin, std::string_view op,
                         const std::vector<ValueId>& inputs, const std::vector<ValueId>& outputs) {
  const auto own = own_shapes_.find(origin);
  const auto source = std::ranges::find_if(inputs, [&](ValueId input) { return holds_batch(input); });
  if (own == own_shapes_.end() || own->second.size() != outputs.size()) return;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Shape& shape = own->second[i];
    const std::optional<size_t> changed = changed_axis(shape, graph.shape(outputs[i]));
    if (!changed) continue;
    const i64 others = shape[*changed] / own_batch_;
    i64 outer = 1;
    if (source != inputs.end()) {
      const Place& from = places_.at(*source);
      outer = op == "Reshape" || op == "Flatten"
                  ? outer_elements(graph, *source) / elements_of(part_of(shape, 0, *changed))
                  : Size(others / from.inner);
    }
    if (outer > 0 && others % outer == 0) places_.emplace(outputs[i], Place{*changed, outer, others / outer});
  }
}

Shape BatchChange::reshape_target(const Graph& graph, const std::string& origin, ValueId value,
                                  const Shape& written) const {
  const auto own = own_shapes_.find(origin);
  if (!holds_batch(value) || own == own_shapes_.end() || own->second.at(0).size() != written.size()) return written;
  Shape shape = own->second[0];
  if (elements_of(shape) == 0) return written;
  // A size that differs from the first import was computed from the batch, and so is right already.
  for (size_t i = 0; i < shape.size(); ++i) {
    if (written[i] > 0 && written[i] != shape[i]) return written;
  }

  // A reshape keeps the order of elements, which decides the axis. Only a batch of 1 can lie on the border of several.
  // Then the likeliest is one that copies the batch's size, has that size, is left open, or is the last before the
  // features, in that order.
  const i64 outer = outer_elements(graph, value);
  const auto likelihood = [&](size_t i) {
    return std::tuple(written[i] == 0 && i == places_.at(value).axis, shape[i] == own_batch_, written[i] == -1,
                      shape[i] != own_batch_ && i + 1 < shape.size() ? i + 1 : 0);
  };
  std::optional<size_t> best;
  i64 before = 1;
  for (size_t i = 0; i < shape.size(); before *= shape[i++]) {
    const bool fits = outer % before == 0 && shape[i] % (outer / before * own_batch_) == 0;
    if (fits && (!best || likelihood(i) > likelihood(*best))) best = i;
  }
  if (!best) return written;
  shape[*best] = size_product(shape[*best] / own_batch_, new_batch_);
  return shape;
}

Shape BatchChange::sizes_for(const Graph& graph, ValueId value, Shape written) const {
  if (!holds_batch(value)) return written;
  const Place& place = places_.at(value);
  const size_t from_end = graph.shape(value).size() - place.axis;
  if (from_end <= written.size() && written[written.size() - from_end] == own_size(place)) {
    written[written.size() - from_end] = graph.shape(value)[place.axis];
  }
  return written;
}

bool BatchChange::is_same_for_all(const Graph& graph, ConstantFolder& folder, ValueId value, const Place& place) const {
  if (own_batch_ == 1) return true;
  if (!graph[value].is_constant) return false;
  const auto tensor = folder.value(value);
  const std::string_view bytes = tensor->bytes;
  const size_t member = place.inner * elements_of(part_of(tensor->shape, place.axis + 1)) * size_of(tensor->dtype);
  for (size_t start = 0; start < bytes.size(); start += member) {
    const bool is_first = start / member % own_batch_ == 0;
    if (!is_first && bytes.substr(start, member) != bytes.substr(start - member, member)) return false;
  }
  return true;
}

void BatchChange::repeat_operands(Graph& graph, ConstantFolder& folder, std::vector<ValueId>& operands,
                                  const std::vector<size_t>& kept, bool broadcasts) const {
  const auto source = std::ranges::find_if(operands, [&](ValueId operand) { return holds_batch(operand); });
  if (source == operands.end()) return;
  Place place = places_.at(*source);
  const i64 new_size = graph.shape(*source)[place.axis];
  const size_t from_end = graph.shape(*source).size() - place.axis;
  if (std::ranges::find(kept, from_end) != kept.end() || (broadcasts && own_size(place) == 1)) return;
  for (ValueId& operand : operands) {
    Shape shape = graph.shape(operand);
    if (holds_batch(operand) || shape.size() < from_end) continue;
    place.axis = shape.size() - from_end;
    if (shape[place.axis] != own_size(place) || !is_same_for_all(graph, folder, operand, place)) continue;
    shape[place.axis] = new_size;
    operand = view(graph, operand, shape, [&](Exprs index) {
      Expr& i = index[place.axis];
      i = floor_div(i, new_batch_ * place.inner) * (own_batch_ * place.inner) + modulo(i, place.inner);
      return index;
    });
  }
}

}  // namespace convtune::onnx_import
