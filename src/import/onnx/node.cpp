#include "import/onnx/node.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "import/onnx/model_file.hpp"
#include "import/onnx/size_values.hpp"
#include "import/onnx/tensors.hpp"
#include "ir/values.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {

OnnxNode::OnnxNode(Context& context, const onnx::NodeProto& proto, std::string origin, i64 opset,
                   std::vector<std::optional<ValueId>> inputs, Attributes attributes)
    : context_(context),
      proto_(proto),
      origin_(std::move(origin)),
      opset_(opset),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)) {}

bool OnnxNode::is_from_pytorch() const { return context_.model.is_from_pytorch(); }

size_t OnnxNode::output_count() const { return proto_.output_size(); }

bool OnnxNode::has_output(size_t index) const { return index < output_count() && !proto_.output(index).empty(); }

ValueId OnnxNode::input(size_t index) const {
  if (!has_input(index)) throw BadInput(fmt::format("its input {} is missing", index));
  return *inputs_[index];
}

Values OnnxNode::inputs() const {
  Values values = {input(0)};
  for (size_t i = 1; i < inputs_.size(); ++i) values.push_back(input(i));
  return values;
}

DataType OnnxNode::common_dtype(const Values& values) const {
  const DataType first = graph().dtype(values.at(0));
  for (const ValueId value : values) {
    if (graph().dtype(value) == first) continue;
    throw BadInput(
        fmt::format("its operands mix the types {} and {}", to_string(first), to_string(graph().dtype(value))));
  }
  return first;
}

void OnnxNode::require_rank(size_t least, size_t most) const {
  if (rank() < least || rank() > most) throw BadInput(fmt::format("it cannot take an input of shape {}", shape()));
}

std::shared_ptr<const HostTensor> OnnxNode::constant(size_t index) const {
  if (!is_constant(index)) {
    throw BadInput(fmt::format("its input '{}' must be constant, but depends on {}", proto_.input(index),
                               graph()[input(index)].follows_input || graph()[input(index)].follows_parameter
                                   ? "the values of the model's inputs"
                                   : "a size that varies"));
  }
  constexpr i64 kMostElements = i64{1} << 28;
  if (elements_of(shape(index)) > kMostElements) {
    throw BadInput(fmt::format("its input '{}' of shape {} is past the limit of 2^28 elements", proto_.input(index),
                               shape(index)));
  }
  return context_.folder.value(input(index));
}

Integers OnnxNode::constant_integers(size_t index) const {
  if (is_real(dtype(index))) throw BadInput(fmt::format("its input '{}' must hold integers", proto_.input(index)));
  const auto values = constant(index);
  Integers result(elements_of(values->shape));
  for (size_t i = 0; i < result.size(); ++i) result[i] = integer_at(*values, i);
  return result;
}

std::vector<double> OnnxNode::constant_reals(size_t index) const {
  const auto values = constant(index);
  std::vector<double> result(elements_of(values->shape));
  for (size_t i = 0; i < result.size(); ++i) result[i] = real_at(*values, i);
  return result;
}

Integers OnnxNode::constant_list(size_t index) const {
  constexpr i64 kLongest = i64{1} << 20;
  if (elements_of(shape(index)).most() <= kLongest) return constant_integers(index);
  throw BadInput(fmt::format("its input '{}' must be a short list, not {}", proto_.input(index), shape(index)));
}

Shape OnnxNode::size_list(size_t index) const {
  const bool is_plain = is_constant(index) && !is_real(dtype(index));
  const std::optional<Exprs> elements =
      is_plain ? std::nullopt : elements_by_sizes(graph(), context_.folder, input(index));
  if (!elements || is_real(dtype(index))) return shape_from(constant_list(index));
  Shape sizes;
  for (const Expr& element : *elements) {
    if (!element.as_size())
      throw BadInput(fmt::format("its input '{}' is no plain formula of sizes", proto_.input(index)));
    sizes.push_back(element.size());
  }
  return sizes;
}

void OnnxNode::require_one_element(size_t index) const {
  if (elements_of(shape(index)) == 1) return;
  throw BadInput(fmt::format("its input '{}' must be one number, not {}", proto_.input(index), shape(index)));
}

Expr OnnxNode::scalar(size_t index) const {
  require_one_element(index);
  if (!is_constant(index)) {
    const std::optional<Exprs> of_sizes = elements_by_sizes(graph(), context_.folder, input(index));
    return of_sizes ? of_sizes->front() : graph().at(input(index), Exprs(rank(index)));
  }
  return is_real(dtype(index)) ? Expr(constant_reals(index)[0]) : Expr(constant_integers(index)[0]);
}

i64 OnnxNode::constant_integer(size_t index) const {
  require_one_element(index);
  return constant_integers(index)[0];
}

const onnx::AttributeProto& OnnxNode::attribute(std::string_view name, int type) {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) throw BadInput(fmt::format("its attribute '{}' is missing", name));
  if (found->second->type() != type) throw BadInput(fmt::format("its attribute '{}' has the wrong type", name));
  read_.insert(found->first);
  return *found->second;
}

i64 OnnxNode::integer(std::string_view name, std::optional<i64> otherwise) {
  return otherwise && !has(name) ? *otherwise : attribute(name, onnx::AttributeProto::INT).i();
}

bool OnnxNode::flag(std::string_view name, bool otherwise) {
  const i64 value = integer(name, otherwise ? 1 : 0);
  if (value != 0 && value != 1) throw BadInput(fmt::format("its attribute '{}' is {}, not 0 or 1", name, value));
  return value == 1;
}

double OnnxNode::real(std::string_view name, std::optional<double> otherwise) {
  return otherwise && !has(name) ? *otherwise : attribute(name, onnx::AttributeProto::FLOAT).f();
}

Integers OnnxNode::integers(std::string_view name, std::optional<Integers> otherwise) {
  if (otherwise && !has(name)) return std::move(*otherwise);
  const auto& values = attribute(name, onnx::AttributeProto::INTS).ints();
  return {values.begin(), values.end()};
}

std::vector<double> OnnxNode::reals(std::string_view name) {
  const auto& values = attribute(name, onnx::AttributeProto::FLOATS).floats();
  return {values.begin(), values.end()};
}

std::string OnnxNode::text(std::string_view name) { return attribute(name, onnx::AttributeProto::STRING).s(); }

HostTensor OnnxNode::tensor(std::string_view name) {
  return read_tensor(attribute(name, onnx::AttributeProto::TENSOR).t(), context_.model.path());
}

std::string_view OnnxNode::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  if (!has(name)) return *choices.begin();
  const std::string value = text(name);
  const auto* found = std::ranges::find(choices, value);
  if (found != choices.end()) return *found;
  throw BadInput(fmt::format("its attribute '{}' is '{}', not one of {}", name, value, fmt::join(choices, ", ")));
}

std::optional<Integers> OnnxNode::attribute_or_input(std::string_view name, size_t index) {
  if (has_input(index)) return constant_list(index);
  return has(name) ? std::optional(integers(name)) : std::nullopt;
}

void OnnxNode::check_all_attributes_read() const {
  for (const auto& [name, value] : attributes_) {
    // Tools keep their own notes under names that start with two underscores. The other was a hint in opset 1.
    if (read_.contains(name) || name.starts_with("__") || name == "consumed_inputs") continue;
    throw BadInput(fmt::format("its attribute '{}' is not supported", name));
  }
}

Shape OnnxNode::reshape_target(const Shape& written) const {
  return context_.batch_change ? context_.batch_change->reshape_target(graph(), origin_, input(0), written) : written;
}

Shape OnnxNode::sizes_for_batch(const Shape& written) const {
  return context_.batch_change ? context_.batch_change->sizes_for(graph(), input(0), written) : written;
}

Values OnnxNode::fitted_to_batch(Values operands, const std::vector<size_t>& kept, bool broadcasts) const {
  if (context_.batch_change)
    context_.batch_change->repeat_operands(graph(), context_.folder, operands, kept, broadcasts);
  return operands;
}

void OnnxNode::refuse_indices_into_batch(size_t first_axis, size_t count) const {
  // A lenient import is for the layers' sizes, which such indices do not change.
  if (!context_.batch_change || context_.lenient) return;
  const std::optional<size_t> batch = context_.batch_change->batch_axis(input(0));
  if (batch && *batch >= first_axis && *batch < first_axis + count) throw BadInput("it indexes the batch axis");
}

}  // namespace convtune::onnx_import
