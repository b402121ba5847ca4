#include "import/onnx/importer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "import/onnx/operators.hpp"
#include "import/onnx/size_values.hpp"
#include "import/onnx/tensors.hpp"
#include "ir/values.hpp"
#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

constexpr std::string_view kUnsupported = "the operator is not supported";
constexpr std::string_view kParameterMark = "convtune:parameter";  // as an initializer's doc_string

// Their constant operands are weights, even those with one element.
bool takes_weights(const onnx::NodeProto& node) {
  const std::string& op = node.op_type();
  return op == "Conv" || op == "ConvTranspose" || op == "Gemm" || op == "BatchNormalization";
}

std::string operator_name(const onnx::NodeProto& node) {
  return is_standard_domain(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
}

std::string node_name(const onnx::NodeProto& node) {
  const auto output =
      std::find_if(node.output().begin(), node.output().end(), [](const auto& name) { return !name.empty(); });
  return !node.name().empty() ? node.name() : output != node.output().end() ? *output : node.op_type();
}

bool is_supported(const onnx::NodeProto& node) {
  return operator_name(node) == "If" || operator_table().contains(operator_name(node));
}

// A double is refused here, since the caller's array has the model's type and the graph has none such.
DataType boundary_type(const onnx::ValueInfoProto& info, std::string_view role) {
  const i64 type = info.type().tensor_type().elem_type();
  if (!info.type().has_tensor_type()) throw BadInput(fmt::format("the {} '{}' is not a tensor", role, info.name()));
  if (type != onnx::TensorProto::DOUBLE && find_data_type(type)) return data_type_of(type);
  throw BadInput(
      fmt::format("the {} '{}' has the type {}, which is not supported", role, info.name(), type_name(type)));
}

const onnx::GraphProto* branch_of(const onnx::NodeProto& node, std::string_view name) {
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.name() == name && attribute.has_g()) return &attribute.g();
  }
  return nullptr;
}

// The outputs of a function or a branch go by the names that the node which is inlined gives them.
template <class InnerName>
void name_outputs(const onnx::NodeProto& node, const Scope& scope, Scope& inner, const InnerName& inner_name) {
  for (int i = 0; i < node.output_size(); ++i) {
    if (!node.output(i).empty()) inner.outer_names.emplace(inner_name(i), scope.own_name(node.output(i)));
  }
}

}  // namespace

Importer::Importer(const ModelFile& model, const InputSizes& sizes, bool lenient,
                   std::optional<BatchChange> batch_change)
    : sizes_(sizes), context_{model, graph_, ConstantFolder(graph_), std::move(batch_change), lenient} {
  for (const onnx::ValueInfoProto& info : model.graph().value_info()) stated_[info.name()] = &info;
  for (const onnx::ValueInfoProto& info : model.graph().output()) stated_.emplace(info.name(), &info);
  graph_.set_ranges(sizes.ranges);
  Scope scope{.opset = model.opset()};
  scope.define_initializers(model.graph());
  add_inputs(scope);
  import_nodes(model.graph().node(), scope);
  if (context_.lenient || failures_.empty()) add_outputs(scope);
}

ValueId Importer::add_input(const std::string& name, TensorType type, bool may_hold_batch) {
  return at_place(fmt::format("the input '{}'", name), [&] {
    if (may_hold_batch && context_.batch_change) return context_.batch_change->add_input(graph_, name, type);
    return graph_.add_input(name, type);
  });
}

void Importer::add_inputs(Scope& scope) {
  for (const auto& [info, shape, has_fixed_batch] : sizes_.inputs) {
    const std::optional<DataType> dtype =
        context_.lenient ? find_data_type(info->type().tensor_type().elem_type()) : boundary_type(*info, "input");
    graph_.set_origin(info->name());
    scope.define(info->name(), dtype ? Binding(add_input(info->name(), {*dtype, shape}, has_fixed_batch)) : Unknown{});
  }
}

void Importer::add_outputs(Scope& scope) {
  if (context_.model.graph().output().empty()) throw BadInput("it has no outputs");
  std::set<ValueId> given;
  for (const onnx::ValueInfoProto& info : context_.model.graph().output()) {
    const bool is_stated = info.type().tensor_type().elem_type() != 0 && !context_.lenient;
    const i64 type = info.type().tensor_type().elem_type();
    const DataType stated = !is_stated             ? DataType::f32
                            : is_packed_type(type) ? unpacked_type(type)
                                                   : boundary_type(info, "output");
    const Binding binding = resolve(scope, info.name());
    const auto* value = std::get_if<ValueId>(&binding);
    if (value == nullptr && context_.lenient) continue;
    if (value == nullptr) throw BadInput(fmt::format("the output '{}' has no value of a supported type", info.name()));
    if (is_stated && stated != graph_.dtype(*value)) {
      throw BadInput(fmt::format("the output '{}' is stated to be {}, but is computed as {}", info.name(),
                                 to_string(stated), to_string(graph_.dtype(*value))));
    }
    graph_.add_output(info.name(), *value);
    given.insert(*value);
  }
  for (const Graph::Output& used : read_by_failures_) {
    if (given.insert(used.value).second) graph_.add_output(used.name, used.value);
  }
}

// An initializer of an unsupported type stays as it is. Exporters store small tensors once if their values happen to be
// equal, so each use of one gets a constant of its own, to which a refit can give other values.
Binding Importer::resolve(Scope& scope, std::string_view name, bool is_weight) {
  constexpr i64 kMostSmallElements = 4096;
  if (name.empty()) return Absent{};
  Binding& binding = scope.find(name);
  if (const auto* used = std::get_if<ValueId>(&binding); used != nullptr && small_initializers_.contains(*used))
    binding = small_initializers_.at(*used);
  const auto* stored = std::get_if<const onnx::TensorProto*>(&binding);
  if (stored == nullptr || !find_data_type((*stored)->data_type())) return binding;

  const onnx::TensorProto& proto = **stored;
  HostTensor tensor = read_tensor(proto, context_.model.path());
  const bool is_marked = proto.doc_string() == kParameterMark;
  const bool is_small =
      !context_.lenient && !is_marked && is_real(tensor.dtype) && elements_of(tensor.shape) <= kMostSmallElements;
  const ValueId constant = graph_.add_constant(std::move(tensor), is_marked || (is_small && is_weight));
  graph_.set_name(constant, proto.name());
  if (is_small) small_initializers_.emplace(constant, &proto);
  binding = constant;
  return binding;
}

// An initializer of 2 or 4 bits becomes a constant with a byte for each value.
Binding Importer::widened_to_bytes(const Binding& binding) {
  const auto* stored = std::get_if<const onnx::TensorProto*>(&binding);
  if (stored == nullptr || !is_packed_type((*stored)->data_type())) return binding;
  if (!unpacked_.contains(*stored)) {
    const ValueId bytes = graph_.add_constant(read_packed_tensor(**stored, context_.model.path()));
    graph_.set_name(bytes, (*stored)->name());
    // The bounds change no value. They tell the passes that the values can be packed again.
    const Range range = packed_range((*stored)->data_type());
    unpacked_[*stored] = elementwise(graph_, graph_.dtype(bytes), {bytes},
                                     [&](const Exprs& x) { return clamp(x[0], range.least, range.most); });
    context_.packed_types[unpacked_[*stored]] = (*stored)->data_type();
  }
  return unpacked_[*stored];
}

std::string Importer::unique_name(const std::string& stem) {
  std::string name = stem;
  while (!name_counts_.emplace(name, 0).second) name = fmt::format("{}.{}", stem, ++name_counts_[stem]);
  return name;
}

void Importer::import_nodes(const NodeList& nodes, Scope& scope) {
  for (const onnx::NodeProto* node : in_running_order(nodes)) {
    const std::string origin = unique_name(scope.prefix + node_name(*node));
    graph_.set_origin(origin);
    const Function* function = context_.model.function_called_by(*node);
    const Bindings outputs = function != nullptr       ? inline_call(*node, *function, origin, scope)
                             : !is_supported(*node)    ? fail(*node, origin, scope, std::string(kUnsupported))
                             : node->op_type() == "If" ? inline_branch(*node, origin, scope)
                                                       : translate(*node, origin, scope);
    for (int i = 0; i < node->output_size(); ++i) {
      const std::string& name = node->output(i);
      if (name.empty()) continue;
      const bool is_known = i < std::ssize(outputs) && !std::holds_alternative<Unknown>(outputs[i]);
      const Binding binding = is_known ? outputs[i] : stand_in(name, scope);
      scope.define(name, binding);
      const auto* value = std::get_if<ValueId>(&binding);
      if (value != nullptr && graph_[*value].name.empty()) graph_.set_name(*value, scope.prefix + name);
    }
    const bool is_inlined = function != nullptr || node->op_type() == "If";
    if (!is_inlined || outputs.empty()) list_node(*node, origin, scope, outputs.empty());
  }
}

void Importer::list_node(const onnx::NodeProto& node, const std::string& origin, Scope& scope, bool has_failed) {
  const auto named = [&](std::string_view name) {
    const auto* value = name.empty() ? nullptr : std::get_if<ValueId>(&scope.find(name));
    return NamedValue{scope.full_name(name), value != nullptr ? std::optional(*value) : std::nullopt};
  };
  ImportedNode listed{origin, operator_name(node)};
  if (has_failed) {
    std::ranges::transform(names_read_by(node), std::back_inserter(listed.inputs), named);
  } else {
    for (const std::string& name : node.input()) listed.inputs.push_back(named(name));
  }
  for (const std::string& name : node.output()) listed.outputs.push_back(named(name));
  for (const auto& [name, attribute] : scope.attributes_of(node)) {
    if (attribute->type() == onnx::AttributeProto::FLOAT) listed.numbers.emplace(name, attribute->f());
    if (attribute->type() == onnx::AttributeProto::INT) listed.numbers.emplace(name, attribute->i());
  }
  nodes_.push_back(std::move(listed));
}

Importer::Bindings Importer::inline_call(const onnx::NodeProto& node, const Function& function,
                                         const std::string& origin, Scope& scope) {
  const onnx::FunctionProto& proto = *function.proto;
  if (node.input_size() > proto.input_size() || node.output_size() > proto.output_size()) {
    return fail(node, origin, scope, "it has more inputs or outputs than the function that it calls");
  }
  Scope inner{.opset = function.opset, .prefix = origin + "/", .arguments = scope.attributes_of(node)};
  for (const onnx::AttributeProto& attribute : function.defaults) inner.arguments.emplace(attribute.name(), &attribute);
  for (int i = 0; i < proto.input_size(); ++i) {
    inner.define(proto.input(i), i < node.input_size() ? resolve(scope, node.input(i)) : Absent{});
  }
  for (int i = 0; i < node.input_size(); ++i) inner.outer_names.emplace(proto.input(i), scope.full_name(node.input(i)));
  name_outputs(node, scope, inner, [&](int i) -> std::string_view { return proto.output(i); });
  import_nodes(proto.node(), inner);
  Bindings outputs;
  for (const std::string& name : proto.output()) outputs.push_back(resolve(inner, name));
  return outputs;
}

Importer::Bindings Importer::inline_branch(const onnx::NodeProto& node, const std::string& origin, Scope& scope) {
  const Binding input = node.input_size() == 1 ? resolve(scope, node.input(0)) : Absent{};
  if (std::holds_alternative<Unknown>(input)) return fail(node, origin, scope, "its condition was left out", true);
  const auto* condition = std::get_if<ValueId>(&input);
  if (condition == nullptr || !graph_[*condition].is_constant || graph_[*condition].type.elements() != 1) {
    return fail(node, origin, scope, "its condition must be one constant, which the model's inputs do not decide");
  }
  const bool holds = real_at(*context_.folder.value(*condition), 0) != 0;
  const onnx::GraphProto* branch = branch_of(node, holds ? "then_branch" : "else_branch");
  if (branch == nullptr || branch->output_size() != node.output_size()) {
    return fail(node, origin, scope, "its branch is missing, or has another number of outputs");
  }
  Scope inner{.outer = &scope, .opset = scope.opset, .prefix = origin + "/", .arguments = scope.arguments};
  inner.define_initializers(*branch);
  name_outputs(node, scope, inner, [&](int i) -> std::string_view { return branch->output(i).name(); });
  import_nodes(branch->node(), inner);
  Bindings outputs;
  for (const onnx::ValueInfoProto& info : branch->output()) outputs.push_back(resolve(inner, info.name()));
  return outputs;
}

Importer::Bindings Importer::translate(const onnx::NodeProto& node, const std::string& origin, Scope& scope) {
  Bindings inputs;
  for (const std::string& name : node.input()) {
    Binding& input = inputs.emplace_back(resolve(scope, name, takes_weights(node)));
    // Any other operator would compute in the range of the wider type.
    const bool takes_packed =
        node.op_type() == "DequantizeLinear" || (node.op_type() == "QuantizeLinear" && inputs.size() == 3);
    if (takes_packed) input = widened_to_bytes(input);
    if (std::holds_alternative<Unknown>(input)) {
      return fail(node, origin, scope, fmt::format("its input '{}' was left out", name), true);
    }
    const auto* tensor = std::get_if<const onnx::TensorProto*>(&input);
    const auto* value = std::get_if<ValueId>(&input);
    if (tensor != nullptr || (value != nullptr && !takes_packed && context_.packed_types.contains(*value))) {
      return fail(
          node, origin, scope,
          fmt::format("its input '{}' has the type {}, which is not supported", name,
                      type_name(tensor != nullptr ? (*tensor)->data_type() : context_.packed_types.at(*value))));
    }
  }
  try {
    const Values outputs = apply_operator(node, origin, scope, inputs);
    return {outputs.begin(), outputs.end()};
  } catch (const SizesDiffer& error) {
    differences_.insert(differences_.end(), error.differences.begin(), error.differences.end());
    return fail(node, origin, scope, error.what());
  } catch (const BadInput& error) {
    return fail(node, origin, scope, error.what());
  }
}

Values Importer::apply_operator(const onnx::NodeProto& node, const std::string& origin, const Scope& scope,
                                const Bindings& inputs) {
  constexpr i64 kMostConstantBytes = i64{1} << 36;
  const Operator& op = operator_table().at(operator_name(node));
  if (scope.opset < 1) throw BadInput("the model does not state its opset");
  if (node.output().empty()) throw BadInput("it has no output");
  std::vector<std::optional<ValueId>> operands;
  Values given;
  for (const Binding& input : inputs) {
    const auto* value = std::get_if<ValueId>(&input);
    operands.push_back(value != nullptr ? std::optional(given.emplace_back(*value)) : std::nullopt);
    if (value != nullptr && operands.size() > op.most_inputs)
      throw BadInput(fmt::format("it has {} inputs, and takes at most {}", inputs.size(), op.most_inputs));
  }
  OnnxNode operation(context_, node, origin, scope.opset, std::move(operands), scope.attributes_of(node));
  const std::variant<ValueId, Values> result = op.translate(operation);
  operation.check_all_attributes_read();
  Values outputs =
      std::holds_alternative<Values>(result) ? std::get<Values>(result) : Values{std::get<ValueId>(result)};
  for (size_t i = outputs.size(); i < operation.output_count(); ++i) {
    if (operation.has_output(i)) throw BadInput(fmt::format("its output '{}' is not supported", node.output(i)));
  }

  std::vector<Shape> shapes;
  for (ValueId& output : outputs) {
    if (const Node& made = graph_[output]; made.is_constant && made.type.bytes() > kMostConstantBytes) {
      throw BadInput(fmt::format("it makes a constant of {}, and the limit is 64 GiB", to_string(made.type)));
    }
    output = folded_if_sizes(output, given);
    shapes.push_back(graph_.shape(output));
  }
  shapes_[origin] = std::move(shapes);
  if (context_.batch_change) context_.batch_change->follow(graph_, origin, node.op_type(), given, outputs);
  return outputs;
}

// Arithmetic on shapes is done at once, so that its results are numbers in the formulas that use them.
ValueId Importer::folded_if_sizes(ValueId value, const Values& inputs) {
  if (!graph_[value].is_constant) {
    const std::optional<Exprs> elements = elements_by_sizes(graph_, context_.folder, value);
    return elements ? add_elements(graph_, TensorType(graph_[value].type), *elements) : value;
  }
  const auto is_short = [&](ValueId id) { return graph_[id].type.elements().most() <= kLongestSizeList; };
  const Node& made = graph_[value];
  const auto* compute = made.as<node::Compute>();
  const bool is_number = made.as<node::Constant>() != nullptr || (compute != nullptr && compute->value.as_integer());
  const bool holds_sizes = made.type.dtype >= DataType::s32 && is_short(value) && std::ranges::all_of(inputs, is_short);
  return !made.follows_parameter && holds_sizes && !is_number ? graph_.add_constant(*context_.folder.value(value))
                                                              : value;
}

Importer::Bindings Importer::fail(const onnx::NodeProto& node, const std::string& origin, Scope& scope,
                                  std::string reason, bool is_consequence) {
  failures_.push_back({{origin, operator_name(node), std::move(reason)}, is_consequence});
  if (!context_.lenient) list_unsupported_within(node, origin);
  for (const std::string_view name : names_read_by(node)) {
    const auto* value = std::get_if<ValueId>(&scope.find(name));
    if (value != nullptr && !graph_[*value].is_constant) read_by_failures_.push_back({scope.full_name(name), *value});
  }
  return {};
}

// In the subgraphs of a node that failed, and the functions that those call.
void Importer::list_unsupported_within(const onnx::NodeProto& node, const std::string& origin) {
  const auto search = [&](const NodeList& nodes) {
    for (const onnx::NodeProto& inner : nodes) {
      const std::string name = origin + "/" + node_name(inner);
      if (!is_supported(inner) && context_.model.function_called_by(inner) == nullptr) {
        failures_.push_back({{name, operator_name(inner), std::string(kUnsupported)}});
      }
      list_unsupported_within(inner, name);
    }
  };
  for (const onnx::AttributeProto& attribute : node.attribute()) search(attribute.g().node());
  if (const Function* function = context_.model.function_called_by(node)) search(function->proto->node());
}

// For the output of a node that failed.
Binding Importer::stand_in(std::string_view name, const Scope& scope) {
  const auto info = stated_.find(name);
  if (!context_.lenient || !scope.prefix.empty() || info == stated_.end()) return Unknown{};
  const std::optional<DataType> dtype = find_data_type(info->second->type().tensor_type().elem_type());
  const std::optional<Shape> shape = sizes_.stated_shape(*info->second);
  if (!dtype || !shape) return Unknown{};
  return add_input(std::string(name), {*dtype, *shape}, shape->size() > 1);
}

}  // namespace convtune::onnx_import
