#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "ir/expr.hpp"
#include "ir/loop_nest.hpp"
#include "ir/window.hpp"

namespace convtune {

// A node computes one tensor, and both go by the node's place in its graph.
using ValueId = size_t;

// The few primitives into which importers decompose every operator. Shapes are logical: a graph says nothing of
// layouts, except that its inputs and outputs are dense and in C order.
namespace node {

struct Input {};

struct Constant {
  std::shared_ptr<const HostTensor> tensor;
  bool is_parameter = false;  // it may be given other values later, so no kernel has its values compiled in
};

// The element at axes_of(shape) is `value`, which loads from other nodes. A reshape, a slice or a gather only moves
// elements. With `reduced` axes, numbered after those of the shape, it is a reduction or a pool.
struct Compute {
  Expr value;
  Shape reduced{};
};

struct Concat {
  size_t axis = 0;
};

// x [N][C][sizes...] by w [F][C / groups][taps...] gives [N][F][outputs...]. If it is transposed, w is
// [C][F / groups][taps...]. It has no bias.
struct Convolution {
  std::vector<Axis> axes;
  i64 groups = 1;
  bool transposed = false;
};

// [B][M][K] by [B][K][N] gives [B][M][N].
struct MatMul {};

// A kernel that is described elsewhere, such as a convolution with its epilogue. Only passes add these. A kernel with
// several results has a node for each, all with the same inputs.
struct Call {
  size_t index = 0;
  size_t result = 0;
};

}  // namespace node

struct Node {
  std::variant<node::Input, node::Constant, node::Compute, node::Concat, node::Convolution, node::MatMul, node::Call>
      op;
  TensorType type;
  std::vector<ValueId> inputs{};  // earlier nodes; for a Compute, each one that it loads from, once
  std::string origin{};           // the name of the model's node that it is a part of
  std::string name{};             // the model's name for the tensor, if it has one
  // It depends on no input of the graph, nor on a size that varies. Such nodes are computed only when their values are
  // needed, and so stay as the recipe from the model's weights to those that kernels read.
  bool is_constant = false;
  bool follows_input = false;      // it is an input or a call, or depends on one
  bool follows_parameter = false;  // it is a parameter, or depends on one

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
  bool is_product() const { return as<node::Convolution>() != nullptr || as<node::MatMul>() != nullptr; }
  // Whether each element is just one of another node's, or zero.
  bool is_view() const;
};

// A whole model, with its nodes in an order in which they can run. Tensors may be empty.
// The functions that add nodes throw BadInput if the operands do not fit, or the result is past a limit.
class Graph {
 public:
  struct Output {
    std::string name;
    ValueId value;
  };

  static constexpr size_t kMostRank = 12;
  static constexpr i64 kMostElements = i64{1} << 40;

  size_t size() const { return nodes_.size(); }
  const Node& operator[](ValueId id) const { return nodes_.at(id); }
  const Shape& shape(ValueId id) const { return nodes_.at(id).type.shape; }
  DataType dtype(ValueId id) const { return nodes_.at(id).type.dtype; }
  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<Output>& outputs() const { return outputs_; }

  // The sizes of its inputs that vary, if any do.
  const std::vector<SizeRange>& ranges() const { return ranges_; }
  void set_ranges(std::vector<SizeRange> ranges) { ranges_ = std::move(ranges); }

  // The Node::origin of the nodes that are added from now on.
  void set_origin(std::string origin) { origin_ = std::move(origin); }
  void set_name(ValueId id, std::string name) { nodes_.at(id).name = std::move(name); }

  ValueId add_input(std::string name, TensorType type);
  ValueId add_constant(HostTensor tensor, bool is_parameter = false);
  // The value is converted to the type.
  ValueId add_compute(TensorType type, const Expr& value, Shape reduced = {});
  ValueId add_concat(std::vector<ValueId> pieces, size_t axis);
  // Each axis's `size` and `filter` are taken from the tensors.
  ValueId add_convolution(ValueId x, ValueId w, node::Convolution convolution);
  ValueId add_matmul(ValueId a, ValueId b);
  ValueId add_call(TensorType type, std::vector<ValueId> inputs, size_t index, size_t result = 0);
  void add_output(std::string name, ValueId value) { outputs_.push_back({std::move(name), value}); }

  // A node of another graph, other than a Compute, with these inputs in place of its own.
  ValueId add_copy(Node node, std::vector<ValueId> inputs);

  // The element at an index, or zero if that is out of range.
  Expr at(ValueId id, Exprs index) const;
  // The same, where the node is broadcast over a larger shape, as in NumPy, and `index` is into that.
  Expr broadcast_at(ValueId id, const Exprs& index) const;
  // The element at axes_of(shape) of a Compute or a Concat.
  Expr element(ValueId id) const;

 private:
  ValueId add(Node node);

  std::vector<Node> nodes_;
  std::vector<ValueId> inputs_;
  std::vector<Output> outputs_;
  std::vector<SizeRange> ranges_;
  std::string origin_;
};

// Empty if none vary.
SizeValues typical_sizes(const Graph& graph);

// The same nodes, with other sizes in place of those that vary. It has no ranges.
Graph with_sizes(const Graph& graph, const SizeValues& values);

// Sizes that must be equal, and are at the typical sizes, but not at all of them.
class SizesDiffer : public BadInput {
 public:
  SizesDiffer(const std::string& message, std::vector<Size> gaps) : BadInput(message), differences(std::move(gaps)) {}

  std::vector<Size> differences;
};

// For operands whose sizes should be equal and are not. Throws SizesDiffer if that is the case, or else BadInput.
[[noreturn]] void refuse_unequal(const Shape& a, const Shape& b, const std::string& message);

// Throws BadInput if a size is negative, or the shape is past a graph's limits.
void check_shape(const Shape& shape);

// The shape that these broadcast to, as in NumPy. Throws BadInput.
Shape broadcast_shape(const Shape& a, const Shape& b);

// Views. Each gives the value itself if it would change nothing.
ValueId reshape(Graph& graph, ValueId value, const Shape& shape);
// Axis i of the result is axis order[i] of the value.
ValueId transpose(Graph& graph, ValueId value, const std::vector<size_t>& order);
ValueId broadcast_to(Graph& graph, ValueId value, const Shape& shape);

// A Compute or Concat that is not empty, as loops over dense arrays. Input i of the nest is the node's inputs[i].
LoopNest loop_nest_of(const Graph& graph, ValueId id);

// One line for each node.
std::string to_string(const Graph& graph);

}  // namespace convtune
