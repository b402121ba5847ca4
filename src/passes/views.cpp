#include "passes/views.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "ir/linear.hpp"
#include "ir/walk.hpp"

namespace convtune {
namespace {

// If the node reads another of its rank at its own index plus constants, those constants.
std::optional<Shape> shift_of(const Graph& graph, ValueId id) {
  if (!graph[id].is_view()) return std::nullopt;
  const Exprs index = graph.element(id).args();
  const Exprs own = axes_of(graph.shape(id));
  if (index.size() != own.size()) return std::nullopt;
  Shape shift;
  for (size_t i = 0; i < own.size(); ++i) {
    const std::optional<Size> distance = (index[i] - own[i]).as_size();
    if (!distance) return std::nullopt;
    shift.push_back(*distance);
  }
  return shift;
}

std::optional<ValueId> fold_padding(const Graph& graph, ValueId id, Rebuilder& rebuilder) {
  const auto* given = graph[id].as<node::Convolution>();
  if (given == nullptr || given->transposed || graph[id].is_constant) return std::nullopt;
  const ValueId padded = graph[id].inputs[0];
  const std::optional<Shape> shift = shift_of(graph, padded);
  if (!shift) return std::nullopt;
  const ValueId source = graph[padded].inputs[0];
  Node node = graph[id];
  for (size_t i = 0; i < shift->size(); ++i) {
    const Size before = -(*shift)[i];
    const Size after = graph.shape(padded)[i] - graph.shape(source)[i] - before;
    if (before.varies() || after.varies() || before < 0 || after < 0 || (i < 2 && before + after > 0))
      return std::nullopt;
    if (i < 2) continue;
    Axis& axis = std::get<node::Convolution>(node.op).axes[i - 2];
    axis.size = graph.shape(source)[i];
    axis.pad_begin += before;
    axis.pad_end += after;
  }
  return rebuilder.graph().add_copy(
      node, {rebuilder.fresh_copy(source, graph.dtype(padded)), rebuilder.new_id(graph[id].inputs[1])});
}

// The pieces, with each run of slices that covers a tensor in order replaced by that tensor.
std::vector<ValueId> whole_pieces(const Graph& graph, const Node& concat) {
  const size_t along = concat.as<node::Concat>()->axis;
  std::vector<ValueId> pieces;
  for (size_t first = 0; first < concat.inputs.size(); ++first) {
    pieces.push_back(concat.inputs[first]);
    if (!graph[pieces.back()].is_view()) continue;
    const ValueId whole = graph[pieces.back()].inputs[0];
    Shape shift(concat.type.rank());
    for (size_t last = first; last < concat.inputs.size(); ++last) {
      const ValueId slice = concat.inputs[last];
      if (shift_of(graph, slice) != shift || graph[slice].inputs[0] != whole) break;
      Shape covered = graph.shape(slice);
      covered[along] = shift[along] += covered[along];
      if (covered != graph.shape(whole)) continue;
      pieces.back() = whole;
      first = last;
      break;
    }
  }
  return pieces;
}

// Whether the node may share its source's memory. A shuffle, say, is a copy whatever its source's layout.
bool is_strided_view(const Graph& graph, ValueId id) {
  if (!graph[id].is_view()) return false;
  const Expr element = graph.element(id);
  return as_strided(offset_of(element.args(), dense_strides(graph.shape(element.number()))), graph.shape(id).size())
      .has_value();
}

// The concatenations that must lie in memory: a call reads them, they are an output, or they are part of such a one.
std::vector<bool> find_stored(const Graph& graph) {
  std::vector<bool> stored(graph.size());
  for (const Graph::Output& output : graph.outputs()) stored[output.value] = true;
  for (ValueId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (node.as<node::Concat>() != nullptr && node.inputs.size() > kMostChosenPieces) stored[id] = true;
    if (node.as<node::Call>() != nullptr ||
        (stored[id] && (is_strided_view(graph, id) || node.as<node::Concat>() != nullptr))) {
      for (const ValueId input : node.inputs) stored[input] = true;
    }
  }
  return stored;
}

// Finds the longest earlier concatenation with which a list of pieces begins.
class PrefixTree {
 public:
  // Notes that `id` has these pieces, and gives them with that prefix as one.
  std::vector<ValueId> enter(ValueId id, size_t along, const std::vector<ValueId>& pieces) {
    std::vector<ValueId> shortened;
    size_t place = along;
    for (const ValueId piece : pieces) {
      place = children_.try_emplace({place, piece}, Graph::kMostRank + children_.size()).first->second;
      shortened.push_back(piece);
      if (const auto earlier = ends_.find(place); earlier != ends_.end()) shortened = {earlier->second};
    }
    ends_.emplace(place, id);
    return shortened;
  }

 private:
  std::map<std::pair<size_t, ValueId>, size_t> children_;  // the first places are the roots, one for each axis
  std::map<size_t, ValueId> ends_;
};

}  // namespace

TracedGraph with_views_folded(const TracedGraph& old) {
  Rebuilder rebuilder(old);
  rebuilder.for_each_node([&](ValueId id) {
    const Node& node = old.graph[id];
    if (node.as<node::Concat>() != nullptr && !node.is_constant) {
      std::vector<ValueId> pieces = whole_pieces(old.graph, node);
      for (ValueId& piece : pieces) piece = rebuilder.shared_copy(piece, node.type.dtype);
      return rebuilder.graph().add_concat(pieces, node.as<node::Concat>()->axis);
    }
    const std::optional<ValueId> folded = fold_padding(old.graph, id, rebuilder);
    return folded ? *folded : rebuilder.copy(id);
  });
  return rebuilder.finish();
}

TracedGraph with_concats_prepared(const TracedGraph& old) {
  const Graph& graph = old.graph;
  const std::vector<bool> stored = find_stored(graph);
  PrefixTree prefixes;
  Rebuilder rebuilder(old);
  rebuilder.for_each_node([&](ValueId id) {
    const Node& node = graph[id];
    if (node.as<node::Call>() != nullptr) {
      std::vector<ValueId> operands;
      for (const ValueId input : node.inputs) operands.push_back(rebuilder.shared_copy(input, graph.dtype(input)));
      return rebuilder.graph().add_copy(node, operands);
    }
    if (node.as<node::Concat>() == nullptr || node.is_constant) return rebuilder.copy(id);
    if (!stored[id]) return rebuilder.compute(node.type, rebuilder.translate(graph.element(id)));
    const size_t along = node.as<node::Concat>()->axis;
    std::vector<ValueId> pieces = prefixes.enter(id, along, node.inputs);
    for (ValueId& piece : pieces) piece = rebuilder.fresh_copy(piece, node.type.dtype);
    return rebuilder.graph().add_concat(pieces, along);
  });
  return rebuilder.finish([&](ValueId id) { return rebuilder.fresh_copy(id, graph.dtype(id)); });
}

std::optional<Exprs> inverse_of(const Exprs& index, const Shape& outer, const Shape& inner) {
  if (elements_of(outer) != elements_of(inner) || in_range(index, inner).as_integer() != 1) return std::nullopt;
  // If the outer axes are digits of the inner tensor's offset in some order, those digits are the inverse.
  std::vector<size_t> order(inner.size());
  std::iota(order.begin(), order.end(), 0);
  // The inner axes are tried as they are, and then in the order in which the outer ones walk them.
  for (const bool reordered : {false, true}) {
    if (reordered) {
      std::ranges::stable_sort(order, {}, [&](size_t i) {
        return std::pair(std::countr_zero(index[i].axes()),
                         index[i].op() == Op::modulo && index[i].arg(0).op() == Op::axis ? 2
                         : index[i].op() == Op::modulo                                   ? 1
                                                                                         : 0);
      });
    }
    Strides strides(inner.size());
    Size stride = 1;
    for (size_t i = order.size(); i-- > 0; stride *= inner[order[i]]) strides[order[i]] = stride;
    const std::optional<Strided> walk = as_strided(offset_of(index, strides), outer.size());
    if (!walk) continue;
    const Expr offset = offset_of(axes_of(inner), strides);
    Exprs inverse;
    for (size_t i = 0; i < outer.size(); ++i) {
      inverse.push_back(walk->strides[i].least() > 0 ? modulo(floor_div(offset, walk->strides[i]), outer[i]) : 0);
    }
    if (substitute(index, inverse) == axes_of(inner)) return inverse;
  }
  return std::nullopt;
}

}  // namespace convtune
