#include "passes/chains.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "ir/walk.hpp"
#include "passes/chain_search.hpp"

namespace convtune {
namespace {

using Role = ChainTensor::Role;

// Adds one chain's call to the new graph.
class ChainBuilder {
 public:
  ChainBuilder(const CallSurvey& survey, const FoundChain& chain, Rebuilder& rebuilder)
      : survey_(survey), old_(survey.graph()), chain_(chain), rebuilder_(rebuilder) {}

  // Returns the new node for each old one that the chain gives.
  std::map<ValueId, ValueId> build(std::vector<KernelCall>& calls) {
    Graph& graph = rebuilder_.graph();
    graph.set_origin(old_[chain_.calls[0]].origin);
    KernelCall call{.problem = chain_.problem, .inputs = {}, .outputs = {}};
    for (size_t i = 0; i < chain_.calls.size(); ++i)
      std::ranges::copy(survey_.call(chain_.result(i)).covers, std::back_inserter(call.covers));
    std::vector<ValueId> operands;
    std::map<Role, ValueId> results;
    std::map<ValueId, ValueId> replaced;
    for (const ChainTensor& tensor : chain_.problem.tensors()) {
      const Buffer buffer = chain_.problem.buffer_of(tensor.role, tensor.layer);
      if (!tensor.is_output()) {
        operands.push_back(operand_for(tensor));
        call.inputs.push_back(buffer);
        continue;
      }
      const ValueId result = results[tensor.role] =
          graph.add_call(tensor.type, operands, calls.size(), call.outputs.size());
      call.outputs.push_back(buffer);
      if (tensor.role == Role::output)
        replaced[chain_.result(tensor.layer)] = as_old_result(result, chain_.result(tensor.layer));
    }
    calls.push_back(std::move(call));
    if (chain_.pool) {
      const ValueId pooled = results.at(Role::pooled);
      const Exprs own = axes_of(graph.shape(pooled));
      rebuilder_.traced(pooled, chain_.pool->node, {own[0], own[3], own[1], own[2]});
      const Exprs index = axes_of(old_.shape(chain_.pool->node));
      replaced[chain_.pool->node] =
          rebuilder_.compute(old_[chain_.pool->node].type, graph.at(pooled, {index[0], index[2], index[3], index[1]}));
    }
    for (const ValueId node : chain_.moments ? chain_.moments->nodes : std::vector<ValueId>()) {
      const auto variance = results.contains(Role::variance) ? std::optional(results.at(Role::variance)) : std::nullopt;
      graph.set_origin(old_[node].origin);
      replaced[node] = rebuild_from_moments(old_, node, results.at(Role::mean), variance, rebuilder_);
    }
    return replaced;
  }

 private:
  // An old call's output, from the chain's tensor that holds the same values.
  ValueId as_old_result(ValueId result, ValueId old_call) {
    const Graph& graph = rebuilder_.graph();
    const Shape& shape = old_.shape(old_call);
    const Shape own = graph.shape(result);
    Exprs old_index = index_at(offset_of(axes_of(own), dense_strides(own)), shape);
    Strides strides = dense_strides(shape);
    if (chain_.problem.planar_output && old_call == chain_.last_result()) {
      old_index = axes_of(own);
      std::rotate(old_index.begin() + 1, old_index.begin() + 2, old_index.end());
      strides = planar_strides(shape);
    }
    rebuilder_.traced(result, old_call, old_index);
    return rebuilder_.compute(old_[old_call].type, graph.at(result, index_at(offset_of(axes_of(shape), strides), own)));
  }

  // A later layer's operand may be a view that the new graph does not have yet.
  ValueId operand_of(ValueId call, Buffer buffer) {
    const ValueId id = survey_.operand(call, buffer).value();
    if (!old_[id].is_view() || old_[id].is_constant) return rebuilder_.new_id(id);
    return rebuilder_.traced(rebuilder_.copy(id), id, axes_of(old_.shape(id)));
  }

  ValueId operand_for(const ChainTensor& tensor) {
    const ValueId call = chain_.calls[tensor.layer];
    const bool has_shortcut = tensor.layer == 0 && chain_.shortcut;
    switch (tensor.role) {
      case Role::input:
        if (chain_.planar_input)
          return reshape(rebuilder_.graph(), rebuilder_.new_id(*chain_.planar_input), tensor.type.shape);
        return chain_.prologue ? rebuilder_.compute(tensor.type, rebuilder_.translate(chain_.prologue->input))
                               : operand_of(call, Buffer::a);
      case Role::scale:
      case Role::shift:
        return table_for(tensor.type, tensor.role == Role::scale ? *chain_.prologue->scale : *chain_.prologue->shift);
      case Role::shortcut_input:
        return operand_of(*chain_.shortcut, Buffer::a);
      case Role::shortcut_weights:
        return weights_of_sum(*chain_.shortcut);
      case Role::weights:
        return has_shortcut ? weights_of_sum(call) : operand_of(call, Buffer::b);
      case Role::bias:
        return has_shortcut ? terms_of_sum(tensor.type) : operand_of(call, Buffer::bias);
      default:
        return operand_of(call, Buffer::residual);
    }
  }

  ValueId table_for(const TensorType& type, const Expr& value) {
    Exprs index(chain_.problem.layers[0].a_shape().size());
    index.front() = axis(0, type.shape[0]);
    index.back() = axis(1, type.shape[1]);
    return rebuilder_.compute(type, rebuilder_.translate(substitute(value, index)));
  }

  // A filter's scale or bias in an old call's epilogue.
  Expr term_of(ValueId call, bool of_scale, const Expr& filter) const {
    const Epilogue& epilogue = survey_.call(call).problem.product().epilogue;
    if (!(of_scale ? epilogue.scale : epilogue.bias)) return of_scale ? 1.0 : 0.0;
    return rebuilder_.at(rebuilder_.new_id(*survey_.operand(call, Buffer::bias)),
                         {of_scale ? 0 : epilogue.bias_tables() - 1, filter});
  }

  // Two products that share their sums can have only one scale. Each filter keeps the larger of its two, and its other
  // weights shrink by the ratio, so none can overflow.
  Expr scale_of_sum(const Expr& filter) const {
    constexpr double kNeverZero = 1e-30;
    const auto size_in = [&](ValueId call) { return apply(Op::abs, {term_of(call, true, filter)}); };
    return max(max(size_in(chain_.calls[0]), size_in(*chain_.shortcut)), kNeverZero);
  }

  ValueId weights_of_sum(ValueId call) {
    const ValueId weights = operand_of(call, Buffer::b);
    if (!chain_.problem.layers[0].epilogue.scale) return weights;
    const TensorType type = rebuilder_.graph()[weights].type;
    const Exprs index = axes_of(type.shape);
    const Expr& filter = index[survey_.call(call).problem.product().is_gemm() ? 1 : 0];
    return rebuilder_.compute(type,
                              rebuilder_.at(weights, index) * (term_of(call, true, filter) / scale_of_sum(filter)));
  }

  ValueId terms_of_sum(const TensorType& type) {
    const Epilogue& epilogue = chain_.problem.layers[0].epilogue;
    const Exprs index = axes_of(type.shape);
    const Expr bias = term_of(chain_.calls[0], false, index[1]) + term_of(*chain_.shortcut, false, index[1]);
    return rebuilder_.compute(type, select(less(index[0], epilogue.scale ? 1 : 0), scale_of_sum(index[1]), bias));
  }

  const CallSurvey& survey_;
  const Graph& old_;
  const FoundChain& chain_;
  Rebuilder& rebuilder_;
};

}  // namespace

GraphWithCalls with_chains(GraphWithCalls given, const FusionPolicy& policy, std::vector<MadeFusion>& made) {
  const CallSurvey survey(given);
  const std::vector<FoundChain> chains = find_chains(survey, policy, made);
  if (chains.empty()) return given;
  // A chain runs in place of its last layer, or of its first if something else reads that one's output.
  std::map<ValueId, const FoundChain*> starts_at;
  std::set<ValueId> absent;  // old nodes that have no value in the new graph, unless a chain gives them one
  for (const FoundChain& chain : chains) {
    starts_at[chain.problem.keeps_first ? chain.result(0) : chain.last_result()] = &chain;
    absent.insert(chain.calls.begin(), chain.calls.end());
    if (chain.shortcut) absent.insert(*chain.shortcut);
  }

  std::vector<KernelCall> calls = given.calls;
  std::map<ValueId, ValueId> replaced;
  Rebuilder rebuilder(given.traced);
  rebuilder.for_each_node_constants_first([&](ValueId id) -> std::optional<ValueId> {
    if (starts_at.contains(id)) replaced.merge(ChainBuilder(survey, *starts_at.at(id), rebuilder).build(calls));
    if (const auto found = replaced.find(id); found != replaced.end()) {
      absent.erase(id);
      return found->second;
    }
    if (std::ranges::any_of(survey.graph()[id].inputs, [&](ValueId input) { return absent.contains(input); }))
      absent.insert(id);
    return absent.contains(id) ? std::nullopt : std::optional(rebuilder.copy(id));
  });
  return {rebuilder.finish(), std::move(calls)};
}

}  // namespace convtune
