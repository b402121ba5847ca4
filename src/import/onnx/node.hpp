#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "import/onnx/batch_change.hpp"
#include "import/onnx/building.hpp"

namespace onnx {
class AttributeProto;
class NodeProto;
}  // namespace onnx

namespace convtune::onnx_import {

class ModelFile;

using Attributes = std::map<std::string_view, const onnx::AttributeProto*>;
using Integers = std::vector<i64>;

// What all the nodes of one import share.
struct Context {
  const ModelFile& model;
  Graph& graph;
  ConstantFolder folder;
  std::optional<BatchChange> batch_change;
  bool lenient = false;
  std::map<ValueId, i64> packed_types{};  // ONNX's, for the values of 2 or 4 bits. A graph gives those a byte each.
};

// One node of the model, as its operator sees it. Whatever is missing or has the wrong type throws BadInput.
class OnnxNode {
 public:
  OnnxNode(Context& context, const onnx::NodeProto& proto, std::string origin, i64 opset,
           std::vector<std::optional<ValueId>> inputs, Attributes attributes);

  Graph& graph() const { return context_.graph; }
  i64 opset() const { return opset_; }
  bool is_from_pytorch() const;
  size_t output_count() const;
  bool has_output(size_t index) const;

  bool has_input(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  ValueId input(size_t index) const;
  Values inputs() const;  // at least one, and none left out
  Shape shape(size_t index = 0) const { return graph().shape(input(index)); }
  size_t rank(size_t index = 0) const { return graph().shape(input(index)).size(); }
  DataType dtype(size_t index = 0) const { return graph().dtype(input(index)); }
  std::map<ValueId, i64>& packed_types() const { return context_.packed_types; }
  // The one type that the values must share.
  DataType common_dtype(const Values& values) const;
  void require_rank(size_t least, size_t most = Graph::kMostRank) const;  // of the first input
  void require_one_element(size_t index) const;

  // The values of inputs that must be constant. A parameter does not count, since its values may change.
  bool is_constant(size_t index) const {
    return graph()[input(index)].is_constant && !graph()[input(index)].follows_parameter;
  }
  Integers constant_integers(size_t index) const;
  std::vector<double> constant_reals(size_t index) const;
  Integers constant_list(size_t index) const;  // of sizes, axes or the like, and so short
  // The same for a list that may follow from the sizes of the model's inputs.
  Shape size_list(size_t index) const;
  // An input with one element. It is a number if the input is constant.
  Expr scalar(size_t index) const;
  i64 constant_integer(size_t index) const;
  std::shared_ptr<const HostTensor> folded(ValueId constant) const { return context_.folder.value(constant); }

  // Calls another operator's translation on this node, as if it had these inputs.
  template <class Translate>
  auto with_inputs(const Values& inputs, const Translate& translate) {
    auto own = std::exchange(inputs_, {inputs.begin(), inputs.end()});
    auto result = translate(*this);
    inputs_ = std::move(own);
    return result;
  }

  // Attributes. Those without a default are required.
  bool has(std::string_view name) const { return attributes_.contains(name); }
  i64 integer(std::string_view name, std::optional<i64> otherwise = {});
  bool flag(std::string_view name, bool otherwise = false);
  double real(std::string_view name, std::optional<double> otherwise = {});
  Integers integers(std::string_view name, std::optional<Integers> otherwise = {});
  std::vector<double> reals(std::string_view name);
  std::string text(std::string_view name);
  HostTensor tensor(std::string_view name);
  // The first choice is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices);
  size_t axis(std::optional<i64> otherwise) { return checked_axis(integer("axis", otherwise), rank()); }  // of input 0
  // Many lists were attributes in early opsets, and are inputs in later ones. Nothing if there is neither.
  std::optional<Integers> attribute_or_input(std::string_view name, size_t index);
  // For attributes that cannot change the result.
  void ignore(std::initializer_list<std::string_view> names) { read_.insert(names); }
  // An attribute that the operator did not ask for might change its meaning, so it throws.
  void check_all_attributes_read() const;

  // These change nothing unless a fixed batch is being replaced. BatchChange describes them.
  Shape reshape_target(const Shape& written) const;
  Shape sizes_for_batch(const Shape& written) const;
  Values fitted_to_batch(Values operands, const std::vector<size_t>& kept = {}, bool broadcasts = true) const;

  // Indices into the batch were made for the model's own, and would silently pick from the wrong members of another.
  void refuse_indices_into_batch(size_t first_axis, size_t count) const;

 private:
  const onnx::AttributeProto& attribute(std::string_view name, int type);
  std::shared_ptr<const HostTensor> constant(size_t index) const;

  Context& context_;
  const onnx::NodeProto& proto_;
  std::string origin_;
  i64 opset_;
  std::vector<std::optional<ValueId>> inputs_;
  Attributes attributes_;
  std::set<std::string_view> read_;
};

}  // namespace convtune::onnx_import
