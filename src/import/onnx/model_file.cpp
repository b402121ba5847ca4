#include "import/onnx/model_file.hpp"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>
#include <newer_fields.pb.h>

#include <algorithm>

#include "support/error.hpp"

namespace convtune::onnx_import {
namespace {

constexpr i64 kMostNodes = 1'000'000;
constexpr int kDeepestNesting = 100;

template <class Message>
Message parsed(const std::string& bytes) {
  Message message;
  if (!message.ParseFromString(bytes)) {
    throw BadInput(
        "it is not an ONNX model, or is cut short. Export one, as torch.onnx.export does, or download it again.");
  }
  return message;
}

// No binary model starts with a brace.
onnx::ModelProto parsed_model(const std::string& bytes) {
  if (!bytes.starts_with('{')) return parsed<onnx::ModelProto>(bytes);
  onnx::ModelProto model;
  if (const auto status = google::protobuf::util::JsonStringToMessage(bytes, &model); !status.ok()) {
    throw BadInput(fmt::format("it is not an ONNX model in JSON form: {}", std::string(status.message())));
  }
  return model;
}

template <class Owner>
i64 standard_opset(const Owner& owner, i64 otherwise) {
  for (const onnx::OperatorSetIdProto& opset : owner.opset_import()) {
    if (is_standard_domain(opset.domain())) return opset.version();
  }
  return otherwise;
}

// Finds the tensors of a graph, in its subgraphs too, whose data is in other files.
struct DataLocations {
  std::set<std::string> found;

  void add(const onnx::TensorProto& tensor) {
    for (const onnx::StringStringEntryProto& entry : tensor.external_data()) {
      if (entry.key() == "location") found.insert(entry.value());
    }
  }
  void add(const onnx::SparseTensorProto& tensor) {
    add(tensor.values());
    add(tensor.indices());
  }
  void add(const onnx::AttributeProto& attribute) {
    add(attribute.t());
    add(attribute.sparse_tensor());
    add(attribute.g());
    add_each(attribute.tensors());
    add_each(attribute.sparse_tensors());
    add_each(attribute.graphs());
  }
  void add(const onnx::NodeProto& node) { add_each(node.attribute()); }
  void add(const onnx::GraphProto& graph) {
    add_each(graph.initializer());
    add_each(graph.sparse_initializer());
    add_each(graph.node());
  }
  template <class List>
  void add_each(const List& list) {
    for (const auto& item : list) add(item);
  }
};

}  // namespace

bool is_standard_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

ModelFile::ModelFile(std::filesystem::path path, const std::string& bytes)
    : path_(std::move(path)), model_(parsed_model(bytes)), opset_(standard_opset(model_, 0)) {
  if (!model_.has_graph()) throw BadInput("it holds no ONNX graph; export or download it again");
  for (const onnx::FunctionProto& proto : model_.functions()) {
    const auto newer = parsed<NewerFunctionFields>(proto.SerializeAsString());
    Function function{.proto = &proto, .opset = standard_opset(proto, opset_)};
    for (const std::string& attribute : newer.attribute_defaults()) {
      function.defaults.push_back(parsed<onnx::AttributeProto>(attribute));
    }
    if (!functions_.emplace(std::tuple(proto.domain(), proto.name(), newer.overload()), std::move(function)).second) {
      throw BadInput(fmt::format("it defines the function '{}' twice", proto.name()));
    }
  }
  std::map<const Function*, std::optional<Expansion>> known;
  expansion_of(graph().node(), 0, known);
}

const Function* ModelFile::function_called_by(const onnx::NodeProto& node) const {
  // Serialising a node to see its overload is worthwhile only if some function has that name.
  const auto first = functions_.lower_bound({node.domain(), node.op_type(), ""});
  if (first == functions_.end() || first->second.proto->name() != node.op_type()) return nullptr;
  const auto found =
      functions_.find({node.domain(), node.op_type(), parsed<NewerNodeFields>(node.SerializeAsString()).overload()});
  return found == functions_.end() ? nullptr : &found->second;
}

std::set<std::string> ModelFile::data_locations() const {
  DataLocations locations;
  locations.add(graph());
  for (const auto& [name, function] : functions_) {
    locations.add_each(function.proto->node());
    locations.add_each(function.defaults);
  }
  return std::move(locations.found);
}

ModelFile::Expansion ModelFile::expansion_of(const NodeList& nodes, int depth,
                                             std::map<const Function*, std::optional<Expansion>>& known) const {
  Expansion total;
  const auto add = [&](const Expansion& inner) {
    total = {total.nodes + inner.nodes, std::max(total.depth, inner.depth + 1)};
    if (total.nodes > kMostNodes) throw BadInput(fmt::format("it has more nodes than the limit of {}", kMostNodes));
    if (depth + total.depth > kDeepestNesting) {
      throw BadInput(fmt::format("its functions and subgraphs are nested more than {} deep", kDeepestNesting));
    }
  };
  for (const onnx::NodeProto& node : nodes) {
    add({.nodes = 1});
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) add(expansion_of(attribute.g().node(), depth + 1, known));
    }
    if (const Function* function = function_called_by(node)) {
      const auto [entry, is_new] = known.try_emplace(function);
      if (is_new) entry->second = expansion_of(function->proto->node(), depth + 1, known);
      if (!entry->second) throw BadInput(fmt::format("its function '{}' is recursive", node.op_type()));
      add(*entry->second);
    }
  }
  return total;
}

}  // namespace convtune::onnx_import
