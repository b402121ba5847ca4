#include "ir/graph.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <span>

#include "ir/expr_text.hpp"
#include "ir/values.hpp"
#include "ir/walk.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

Expr zero_of(DataType dtype) { return converted(0, dtype); }

// A reduction over one point, or over none, needs no loop.
Expr without_trivial_reductions(const Expr& value, i64 points) {
  return rewrite(value, [&](const Expr& node) -> std::optional<Expr> {
    if (!is_reduction(node.op())) return std::nullopt;
    const Expr& operand = node.arg(0);
    // The variance of one value is 0, unless that is infinite or NaN.
    if (points == 1 && node.op() == Op::variance) return operand - operand;  // NOLINT(misc-redundant-expression)
    if (points == 1) return node.op() == Op::argmax ? node.arg(1) : operand;
    if (node.op() == Op::maximum) return node.is_real() ? Expr(-HUGE_VAL) : Expr(operand.range().least);
    if (node.op() == Op::minimum) return node.is_real() ? Expr(HUGE_VAL) : Expr(operand.range().most);
    return node.op() == Op::variance ? Expr(std::nan("")) : node.is_real() ? Expr(0.0) : Expr(0);
  });
}

// A balanced tree, so that many pieces make no deep expression.
Expr piece_at(const Graph& graph, std::span<const ValueId> pieces, size_t along, Exprs index) {
  if (pieces.size() == 1) return graph.at(pieces[0], index);
  const std::span<const ValueId> front = pieces.first(pieces.size() / 2);
  Size size = 0;
  for (const ValueId piece : front) size += graph.shape(piece)[along];
  const Expr in_front = less(index[along], size);
  const Expr first = piece_at(graph, front, along, index);
  index[along] = index[along] - size;
  return select(in_front, first, piece_at(graph, pieces.subspan(front.size()), along, index));
}

void check_window(const Axis& axis, bool transposed) {
  constexpr i64 kLargest = (i64{1} << 31) - 1;
  const bool in_range = std::min({axis.filter, axis.stride, axis.dilation}) >= 1 &&
                        std::min({axis.pad_begin, axis.pad_end, axis.output_pad}) >= 0 &&
                        std::max({axis.size.most(), axis.filter, axis.stride, axis.dilation, axis.pad_begin,
                                  axis.pad_end, axis.output_pad}) <= kLargest;
  if (!in_range) throw BadInput("a convolution's size, filter, stride, dilation or padding is out of range");
  const i64 size = axis.size.least();
  if (transposed ? axis.transposed_output().least() < 1 : axis.reach() > size + axis.pad_begin + axis.pad_end) {
    throw BadInput(fmt::format("a filter that spans {} gives no output on a size of {} with padding {}+{}",
                               axis.reach(), size, axis.pad_begin, axis.pad_end));
  }
}

void check_product_types(const TensorType& a, const TensorType& b, bool shapes_fit) {
  if (!shapes_fit) throw BadInput(fmt::format("{} cannot be multiplied by {}", to_string(a), to_string(b)));
  if (!is_real(a.dtype) || !is_real(b.dtype)) throw BadInput("only floating-point tensors can be multiplied");
}

}  // namespace

void refuse_unequal(const Shape& a, const Shape& b, const std::string& message) {
  if (typical(a) != typical(b)) throw BadInput(message);
  std::vector<Size> differences;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i]) differences.push_back(a[i] - b[i]);
  }
  throw SizesDiffer(message, std::move(differences));
}

void check_shape(const Shape& shape) {
  if (shape.size() > Graph::kMostRank) {
    throw BadInput(fmt::format("a tensor has {} axes, and the limit is {}", shape.size(), Graph::kMostRank));
  }
  i64 elements = 1;
  for (const Size each : shape) {
    if (each.varies() && each.least() < 1)
      throw BadInput(fmt::format("a tensor would have a size of {} at the smallest sizes", each.least()));
    const i64 size = each.most();
    if (size < 0) throw BadInput(fmt::format("the shape {} has a negative size", shape));
    if (size > Graph::kMostElements / elements) {
      throw BadInput(fmt::format("a tensor of shape {} would have more than 2^40 elements", shape));
    }
    elements *= std::max<i64>(size, 1);
  }
}

bool Node::is_view() const {
  const auto* compute = as<node::Compute>();
  return compute != nullptr && compute->value.op() == Op::load && inputs.size() == 1 &&
         std::ranges::none_of(compute->value.args(), &Expr::touches_memory);
}

ValueId Graph::add(Node node) {
  check_shape(node.type.shape);
  node.origin = origin_;
  node.follows_input = node.as<node::Input>() != nullptr || node.as<node::Call>() != nullptr ||
                       std::ranges::any_of(node.inputs, [&](ValueId input) { return nodes_.at(input).follows_input; });
  const auto* compute = node.as<node::Compute>();
  const bool follows_size =
      varies(node.type.shape) || (compute != nullptr && (compute->value.varies() || varies(compute->reduced)));
  node.is_constant = !node.follows_input && !follows_size &&
                     std::ranges::all_of(node.inputs, [&](ValueId input) { return nodes_.at(input).is_constant; });
  const auto* constant = node.as<node::Constant>();
  node.follows_parameter =
      (constant != nullptr && constant->is_parameter) ||
      std::ranges::any_of(node.inputs, [&](ValueId input) { return nodes_.at(input).follows_parameter; });
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

ValueId Graph::add_input(std::string name, TensorType type) {
  return inputs_.emplace_back(add({.op = node::Input{}, .type = std::move(type), .name = std::move(name)}));
}

ValueId Graph::add_constant(HostTensor tensor, bool is_parameter) {
  check_shape(tensor.shape);
  const TensorType type = tensor.type();
  if (std::ssize(tensor.bytes) != type.bytes()) {
    throw BadInput(
        fmt::format("a constant of {} has {} bytes, not {}", to_string(type), tensor.bytes.size(), type.bytes()));
  }
  return add({.op = node::Constant{std::make_shared<const HostTensor>(std::move(tensor)), is_parameter}, .type = type});
}

ValueId Graph::add_compute(TensorType type, const Expr& value, Shape reduced) {
  Shape extents = type.shape;
  extents.insert(extents.end(), reduced.begin(), reduced.end());
  check_shape(reduced);
  check_shape(type.shape);
  const i64 points = elements_of(reduced).most();
  if (points > (i64{1} << 56) / std::max<i64>(type.elements().most(), 1)) {
    throw BadInput(fmt::format("a reduction over {} would take more than 2^56 steps", extents));
  }
  Expr element = points > 1 ? value : without_trivial_reductions(value, points);
  element = type.elements() == 0 ? zero_of(type.dtype) : converted(element, type.dtype);
  if (!element.has_reduction()) reduced.clear();
  std::vector<ValueId> inputs;
  std::set<i64> seen;
  for (const Expr& load : nodes_of({element}, Op::load)) {
    if (seen.insert(load.number()).second) inputs.push_back(load.number());
  }
  return add({.op = node::Compute{element, std::move(reduced)}, .type = std::move(type), .inputs = std::move(inputs)});
}

ValueId Graph::add_concat(std::vector<ValueId> pieces, size_t axis) {
  if (pieces.empty() || axis >= shape(pieces[0]).size()) throw BadInput("there is no such axis to concatenate along");
  TensorType type = nodes_[pieces[0]].type;
  Size size = 0;
  for (const ValueId piece : pieces) {
    if (shape(piece).size() == type.rank()) type.shape[axis] = shape(piece)[axis];
    if (nodes_[piece].type != type) {
      refuse_unequal(shape(piece), dtype(piece) == type.dtype ? type.shape : Shape(),
                     fmt::format("{} and {} cannot be concatenated along axis {}", to_string(nodes_[pieces[0]].type),
                                 to_string(nodes_[piece].type), axis));
    }
    size = min(size + type.shape[axis], kMostElements + 1);
  }
  type.shape[axis] = size;
  check_shape(type.shape);
  if (type.elements() == 0) return add_compute(type, 0);
  std::erase_if(pieces, [&](ValueId piece) { return shape(piece)[axis] == 0; });
  if (pieces.size() == 1) return pieces[0];
  return add({.op = node::Concat{axis}, .type = std::move(type), .inputs = std::move(pieces)});
}

ValueId Graph::add_convolution(ValueId x, ValueId w, node::Convolution convolution) {
  const Shape& input = shape(x);
  const Shape& weights = shape(w);
  const i64 groups = convolution.groups;
  const size_t rank = convolution.axes.size();
  if (rank < 1 || rank > 3) throw BadInput(fmt::format("{}D convolution is not supported", rank));
  check_product_types(nodes_[x].type, nodes_[w].type,
                      input.size() == rank + 2 && weights.size() == rank + 2 && groups >= 1 && weights[0] >= groups &&
                          weights[0] % groups == 0 && input[1] % groups == 0 &&
                          (convolution.transposed ? input[1] == weights[0] : input[1] / groups == weights[1]));
  TensorType type{dtype(x), {input[0], convolution.transposed ? weights[1] * groups : weights[0]}};
  for (size_t i = 0; i < rank; ++i) {
    Axis& axis = convolution.axes[i];
    axis.size = input[2 + i];
    axis.filter = weights[2 + i];
    check_window(axis, convolution.transposed);
    type.shape.push_back(convolution.transposed ? axis.transposed_output() : axis.output());
  }
  if (elements_of(input) == 0 || elements_of(weights) == 0) return add_compute(type, 0);
  return add({.op = std::move(convolution), .type = std::move(type), .inputs = {x, w}});
}

ValueId Graph::add_matmul(ValueId a, ValueId b) {
  const Shape& left = shape(a);
  const Shape& right = shape(b);
  check_product_types(nodes_[a].type, nodes_[b].type,
                      left.size() == 3 && right.size() == 3 && left[0] == right[0] && left[2] == right[1]);
  TensorType type{dtype(a), {left[0], left[1], right[2]}};
  if (elements_of(left) == 0 || elements_of(right) == 0) return add_compute(type, 0);
  return add({.op = node::MatMul{}, .type = std::move(type), .inputs = {a, b}});
}

ValueId Graph::add_call(TensorType type, std::vector<ValueId> inputs, size_t index, size_t result) {
  return add({.op = node::Call{index, result}, .type = std::move(type), .inputs = std::move(inputs)});
}

ValueId Graph::add_copy(Node node, std::vector<ValueId> inputs) {
  if (node.as<node::Input>() != nullptr) return add_input(node.name, node.type);
  node.inputs = std::move(inputs);
  return add(std::move(node));
}

Expr Graph::at(ValueId id, Exprs index) const {
  const Node& node = nodes_.at(id);
  if (index.size() != node.type.rank()) throw std::logic_error("an index and its tensor differ in rank");
  const Expr inside = in_range(index, node.type.shape);
  if (inside.as_integer() == 0 || node.type.elements() == 0) return zero_of(node.type.dtype);
  // A constant that is the same everywhere becomes a number in the expression.
  std::optional<Expr> uniform;
  if (const auto* constant = node.as<node::Constant>();
      constant != nullptr && !constant->is_parameter && node.type.elements() == 1) {
    uniform = is_real(node.type.dtype) ? Expr(real_at(*constant->tensor, 0)) : Expr(integer_at(*constant->tensor, 0));
  } else if (const auto* compute = node.as<node::Compute>()) {
    if (compute->value.as_real() || compute->value.as_size()) uniform = compute->value;
  }
  if (uniform) return select(inside, *uniform, 0);
  return Expr({.op = Op::load, .args = std::move(index), .number = static_cast<i64>(id), .dtype = node.type.dtype});
}

Expr Graph::broadcast_at(ValueId id, const Exprs& index) const {
  const Shape& own = shape(id);
  if (own.size() > index.size()) throw BadInput(fmt::format("{} cannot be broadcast to {} axes", own, index.size()));
  Exprs kept(index.end() - std::ssize(own), index.end());
  for (size_t i = 0; i < own.size(); ++i) kept[i] = own[i] == 1 ? 0 : kept[i];
  return at(id, std::move(kept));
}

Expr Graph::element(ValueId id) const {
  const Node& node = nodes_.at(id);
  if (const auto* concat = node.as<node::Concat>())
    return piece_at(*this, node.inputs, concat->axis, axes_of(shape(id)));
  return std::get<node::Compute>(node.op).value;
}

SizeValues typical_sizes(const Graph& graph) {
  SizeValues values;
  for (const SizeRange& range : graph.ranges()) values[range.name] = range.typical;
  return values;
}

Graph with_sizes(const Graph& graph, const SizeValues& values) {
  Graph changed;
  for (ValueId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    changed.set_origin(node.origin);
    node.type.shape = substitute(node.type.shape, values);
    if (auto* convolution = std::get_if<node::Convolution>(&node.op)) {
      for (Axis& axis : convolution->axes) axis.size = substitute(axis.size, values);
    }
    if (const auto* compute = node.as<node::Compute>()) {
      changed.add_compute(node.type, with_sizes({compute->value}, values)[0], substitute(compute->reduced, values));
      changed.set_name(id, node.name);
    } else {
      changed.add_copy(node, node.inputs);
    }
  }
  for (const Graph::Output& output : graph.outputs()) changed.add_output(output.name, output.value);
  return changed;
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  Shape other = shape;
  for (size_t i = 0; i < shorter.size(); ++i) {
    const size_t place = shape.size() - shorter.size() + i;
    if (shape[place] == 1) shape[place] = shorter[i];
    other[place] = shorter[i] == 1 ? shape[place] : shorter[i];
  }
  if (other != shape) refuse_unequal(shape, other, fmt::format("the shapes {} and {} do not broadcast together", a, b));
  return shape;
}

ValueId reshape(Graph& graph, ValueId value, const Shape& shape) {
  if (graph.shape(value) == shape) return value;
  check_shape(shape);
  if (elements_of(shape) != elements_of(graph.shape(value))) {
    refuse_unequal({elements_of(shape)}, {elements_of(graph.shape(value))},
                   fmt::format("{} cannot be reshaped to {}", graph.shape(value), shape));
  }
  const Exprs index = index_at(offset_of(axes_of(shape), dense_strides(shape)), graph.shape(value));
  return graph.add_compute({graph.dtype(value), shape}, graph.at(value, index));
}

ValueId transpose(Graph& graph, ValueId value, const std::vector<size_t>& order) {
  const Shape& old = graph.shape(value);
  const std::set<size_t> distinct(order.begin(), order.end());
  if (order.size() != old.size() || distinct.size() != old.size() ||
      distinct.lower_bound(old.size()) != distinct.end()) {
    throw BadInput(fmt::format("{} is not an order of the axes of {}", order, old));
  }
  if (std::ranges::is_sorted(order)) return value;
  Shape shape;
  Exprs index(order.size());
  for (const size_t from : order) {
    index[from] = axis(shape.size(), old[from]);
    shape.push_back(old[from]);
  }
  return graph.add_compute({graph.dtype(value), shape}, graph.at(value, index));
}

ValueId broadcast_to(Graph& graph, ValueId value, const Shape& shape) {
  if (graph.shape(value) == shape) return value;
  check_shape(shape);
  if (broadcast_shape(graph.shape(value), shape) != shape) {
    throw BadInput(fmt::format("{} cannot be broadcast to {}", graph.shape(value), shape));
  }
  return graph.add_compute({graph.dtype(value), shape}, graph.broadcast_at(value, axes_of(shape)));
}

LoopNest loop_nest_of(const Graph& graph, ValueId id) {
  const Node& node = graph[id];
  LoopNest nest{.parallel = node.type.shape, .reduced = {}, .inputs = {}, .outputs = {}};
  if (const auto* compute = node.as<node::Compute>()) nest.reduced = compute->reduced;
  for (const ValueId input : node.inputs) nest.inputs.push_back({graph.dtype(input), graph[input].type.elements()});
  const Expr value = rewrite(graph.element(id), [&](const Expr& part) -> std::optional<Expr> {
    if (part.op() != Op::load) return std::nullopt;
    const auto source = static_cast<ValueId>(part.number());
    const Shape& shape = graph.shape(source);
    return read(std::ranges::find(node.inputs, source) - node.inputs.begin(), graph.dtype(source),
                offset_of(part.args(), dense_strides(shape)), in_range(part.args(), shape));
  });
  const Expr offset = offset_of(axes_of(nest.parallel), dense_strides(nest.parallel));
  nest.outputs.push_back({node.type.dtype, node.type.elements(), offset, value});
  return nest;
}

std::string to_string(const Graph& graph) {
  constexpr std::array<std::string_view, 7> kKinds = {"input",       "constant", "",    "concat",
                                                      "convolution", "matmul",   "call"};
  std::string text;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto* compute = node.as<node::Compute>();
    text += fmt::format("v{}: {} = {}\n", id, to_string(node.type),
                        compute != nullptr
                            ? to_string(compute->value)
                            : fmt::format("{}({})", kKinds.at(node.op.index()), fmt::join(node.inputs, ", ")));
  }
  for (const Graph::Output& output : graph.outputs()) text += fmt::format("{} = v{}\n", output.name, output.value);
  return text;
}

}  // namespace convtune
