#include "passes/precision.hpp"

#include <algorithm>

#include "ir/quantisation.hpp"
#include "ir/walk.hpp"

namespace convtune {
namespace {

// A reduction that is this many times smaller than its input costs little in f32.
constexpr i64 kStatisticRatio = 8;

// Means, variances and the like, and what follows from only those.
std::vector<bool> find_statistics(const Graph& graph) {
  std::vector<bool> is_statistic(graph.size());
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto* compute = node.as<node::Compute>();
    if (compute == nullptr || node.is_constant) continue;
    const auto is_far_larger = [&](ValueId input) {
      return graph[input].type.elements().most() >= kStatisticRatio * node.type.elements().most();
    };
    const auto passes_on = [&](ValueId input) {
      return !graph[input].follows_input ||
             (is_statistic[input] && graph[input].type.elements().most() >= node.type.elements().most());
    };
    is_statistic[id] = (!compute->reduced.empty() && std::ranges::any_of(node.inputs, is_far_larger)) ||
                       std::ranges::all_of(node.inputs, passes_on);
  }
  return is_statistic;
}

}  // namespace

std::vector<DataType> storage_types(const Graph& imported, const Precision& precision) {
  const std::vector<bool> is_statistic = find_statistics(imported);
  std::vector<DataType> types;
  for (ValueId id = 0; id < imported.size(); ++id) {
    const DataType own = imported.dtype(id);
    const bool keeps = !is_real(own) || is_float8(own) || imported[id].as<node::Input>() != nullptr;
    types.push_back(keeps                                             ? own
                    : is_statistic[id] || precision.wide.contains(id) ? DataType::f32
                                                                      : precision.inner.value_or(own));
    // Rounding the steps to 16 bits first would change levels.
    const std::optional<Quantisation> found = as_quantisation(imported[id]);
    if (found && found->steps.op() == Op::load && imported[found->steps.number()].as<node::Compute>() != nullptr)
      types[found->steps.number()] = DataType::f32;
  }
  return types;
}

TracedGraph with_precision(const TracedGraph& old, const Precision& precision) {
  const Graph& imported = old.graph;
  const std::vector<DataType> types = storage_types(imported, precision);
  const auto operand_type = [&](ValueId id) {
    return precision.wide.contains(id) ? DataType::f32 : precision.inner.value_or(imported.dtype(id));
  };
  Rebuilder rebuilder(old);
  rebuilder.for_each_node([&](ValueId id) {
    const Node& node = imported[id];
    // What is computed from constants is rounded only once, by the kernel that reads it.
    const bool is_computed_real = is_real(node.type.dtype) && !is_float8(node.type.dtype) && !node.inputs.empty();
    if (node.is_constant) return rebuilder.copy(id, is_computed_real ? DataType::f32 : node.type.dtype);
    if (!node.is_product()) return rebuilder.copy(id, types[id]);
    // A product's operands have one type, which is f32 if they would differ.
    const DataType first = operand_type(node.inputs[0]);
    const DataType dtype = first == operand_type(node.inputs[1]) ? first : DataType::f32;
    Node product = node;
    product.type.dtype = types[id];
    return rebuilder.graph().add_copy(
        product, {rebuilder.fresh_copy(node.inputs[0], dtype), rebuilder.fresh_copy(node.inputs[1], dtype)});
  });
  return rebuilder.finish([&](ValueId id) { return rebuilder.fresh_copy(id, imported.dtype(id)); });
}

}  // namespace convtune
