#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "import/onnx.hpp"
#include "import/onnx/input_sizes.hpp"
#include "import/onnx/model_file.hpp"
#include "import/onnx/scope.hpp"

namespace convtune::onnx_import {

// One walk over a model's nodes, which inlines functions and the chosen branch of each If. It goes on past a node that
// it cannot import, so as to find them all. Damage that is not one node's throws BadInput.
class Importer {
 public:
  struct Failure {
    LeftOutNode node;
    bool is_consequence = false;  // of an earlier one
  };

  Importer(const ModelFile& model, const InputSizes& sizes, bool lenient, std::optional<BatchChange> batch_change);
  Importer(const Importer&) = delete;
  Importer& operator=(const Importer&) = delete;

  Graph& graph() { return graph_; }
  const std::vector<Failure>& failures() const { return failures_; }
  std::vector<ImportedNode>& nodes() { return nodes_; }
  // Each must be 0 for some node that failed to take its inputs.
  const std::vector<Size>& differences() const { return differences_; }
  ShapesByNode& shapes() { return shapes_; }

 private:
  using Bindings = std::vector<Binding>;

  void add_inputs(Scope& scope);
  void add_outputs(Scope& scope);
  ValueId add_input(const std::string& name, TensorType type, bool may_hold_batch);
  Binding resolve(Scope& scope, std::string_view name, bool is_weight = false);
  Binding widened_to_bytes(const Binding& binding);
  std::string unique_name(const std::string& stem);

  void import_nodes(const NodeList& nodes, Scope& scope);
  void list_node(const onnx::NodeProto& node, const std::string& origin, Scope& scope, bool has_failed);
  // These give the node's outputs, or none if it failed.
  Bindings inline_call(const onnx::NodeProto& node, const Function& function, const std::string& origin, Scope& scope);
  Bindings inline_branch(const onnx::NodeProto& node, const std::string& origin, Scope& scope);
  Bindings translate(const onnx::NodeProto& node, const std::string& origin, Scope& scope);
  Values apply_operator(const onnx::NodeProto& node, const std::string& origin, const Scope& scope,
                        const Bindings& inputs);
  ValueId folded_if_sizes(ValueId value, const Values& inputs);

  Bindings fail(const onnx::NodeProto& node, const std::string& origin, Scope& scope, std::string reason,
                bool is_consequence = false);
  void list_unsupported_within(const onnx::NodeProto& node, const std::string& origin);
  Binding stand_in(std::string_view name, const Scope& scope);

  const InputSizes& sizes_;

  Graph graph_;
  Context context_;
  std::vector<Failure> failures_;
  std::vector<ImportedNode> nodes_;
  ShapesByNode shapes_;
  std::vector<Size> differences_;
  std::unordered_map<std::string, i64> name_counts_;
  std::unordered_map<std::string_view, const onnx::ValueInfoProto*> stated_;  // the main graph's values
  std::vector<Graph::Output> read_by_failures_;
  std::unordered_map<ValueId, const onnx::TensorProto*> small_initializers_;  // by the constant of a use
  std::unordered_map<const onnx::TensorProto*, ValueId> unpacked_;
};

}  // namespace convtune::onnx_import
