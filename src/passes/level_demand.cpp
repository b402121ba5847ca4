#include "passes/level_demand.hpp"

#include <algorithm>
#include <cmath>

#include "ir/quantisation.hpp"
#include "ir/walk.hpp"
#include "passes/rebuilder.hpp"

namespace convtune {
namespace {

// `own` is what the node's readers ask of it.
std::optional<QuantisationParameters> passed_on(const Graph& graph, const Node& node,
                                                std::optional<QuantisationParameters> own) {
  if (const std::optional<Quantisation> found = as_quantisation(node)) {
    if (!is_plain_load(graph, found->steps)) return std::nullopt;
    return {{node.type.dtype, 1, found->zero_point}};
  }
  if (!own || node.as<node::Concat>() != nullptr || max_pool_load(graph, node)) return own;
  const auto* compute = node.as<node::Compute>();
  if (compute == nullptr || node.inputs.size() != 1) return std::nullopt;
  const Expr& value = compute->value;
  if (is_plain_load(graph, value)) return own;
  if (value.op() != Op::div || own->scale != 1 || !is_plain_load(graph, value.arg(0))) return std::nullopt;
  // A negative scale would turn a maximum into a minimum.
  own->scale = value.arg(1).as_real().value_or(0);
  return own->scale > 0 ? own : std::nullopt;
}

}  // namespace

LevelDemand::LevelDemand(const Graph& graph)
    : readers_(users_of(graph)), of_reader_(graph.size() + 1), of_tensor_(graph.size()) {
  for (ValueId id = graph.size(); id-- > 0;) {
    const std::vector<ValueId>& readers = readers_[id];
    if (readers.empty() || graph[id].is_constant || graph[id].as<node::Input>() != nullptr) continue;
    if (std::ranges::all_of(readers, [&](ValueId reader) { return of_reader_[reader] == of_reader_[readers[0]]; }))
      of_tensor_[id] = of_reader_[readers[0]];
    of_reader_[id] = passed_on(graph, graph[id], of_tensor_[id]);
  }
}

bool is_plain_load(const Graph& graph, const Expr& value) {
  return value.op() == Op::load && value.is_real() &&
         in_range(value.args(), graph.shape(value.number())).as_integer() == 1;
}

std::optional<Expr> max_pool_load(const Graph& graph, const Node& node) {
  const auto* compute = node.as<node::Compute>();
  if (compute == nullptr || compute->value.op() != Op::maximum || node.inputs.size() != 1) return std::nullopt;
  const Expr& element = compute->value.arg(0);
  const Expr& load = element.op() == Op::select ? element.arg(1) : element;
  if (load.op() != Op::load || !load.is_real()) return std::nullopt;
  const bool is_pool = select(in_range(load.args(), graph.shape(load.number())), load, -HUGE_VAL) == element;
  return is_pool ? std::optional(load) : std::nullopt;
}

}  // namespace convtune
