#include "passes/siblings.hpp"

#include <algorithm>
#include <map>

#include "passes/call_survey.hpp"
#include "passes/placement.hpp"

namespace convtune {
namespace {

using Siblings = std::vector<ValueId>;

// Its readers must be able to take a slice, and it must not be wanted in a place of its own.
bool can_be_slice(const CallSurvey& survey, ValueId id) {
  const Graph& graph = survey.graph();
  const ProductProblem& problem = survey.call(id).problem.product();
  return problem.groups == 1 && !problem.epilogue.residual &&
         problem.filters * size_of(problem.out_dtype) % kTensorAlignment == 0 &&
         std::ranges::none_of(survey.readers(id), [&](ValueId reader) {
           return reader == graph.size() || graph[reader].as<node::Concat>() != nullptr;
         });
}

std::vector<Siblings> find_siblings(const CallSurvey& survey) {
  std::map<std::pair<ValueId, std::string>, Siblings> alike;
  for (const ValueId id : survey.products()) {
    if (!can_be_slice(survey, id)) continue;
    ProductProblem window = survey.call(id).problem.product();
    window.filters = 1;
    window.constant_weights = false;
    alike[{*survey.operand(id, Buffer::a), canonical_key(window)}].push_back(id);
  }
  std::vector<Siblings> groups;
  for (auto& [key, group] : alike) {
    if (group.size() > 1) groups.push_back(std::move(group));
  }
  return groups;
}

ValueId add_merged_call(const CallSurvey& survey, const Siblings& group, Rebuilder& rebuilder,
                        std::vector<KernelCall>& calls) {
  KernelCall merged = survey.call(group[0]);
  ProductProblem& problem = merged.problem.product();
  for (size_t i = 1; i < group.size(); ++i) {
    problem.filters += survey.call(group[i]).problem.product().filters;
    std::ranges::copy(survey.call(group[i]).covers, std::back_inserter(merged.covers));
  }
  problem.constant_weights = is_short(problem);
  std::vector<ValueId> operands = {rebuilder.new_id(*survey.operand(group[0], Buffer::a))};
  for (size_t i = 1; i < merged.inputs.size(); ++i) {
    std::vector<ValueId> pieces;
    for (const ValueId id : group)
      pieces.push_back(
          rebuilder.shared_copy(survey.graph()[id].inputs[i], survey.graph().dtype(survey.graph()[id].inputs[i])));
    const size_t filter_axis = merged.inputs[i] == Buffer::bias || problem.is_gemm() ? 1 : 0;
    operands.push_back(rebuilder.graph().add_concat(pieces, filter_axis));
  }
  TensorType type = survey.graph()[group[0]].type;
  type.shape.back() = problem.filters;
  calls.push_back(std::move(merged));
  return rebuilder.graph().add_call(type, operands, calls.size() - 1);
}

}  // namespace

GraphWithCalls with_siblings_merged(GraphWithCalls given, const FusionPolicy& policy, std::vector<MadeFusion>& made) {
  const CallSurvey survey(given);
  const std::vector<Siblings> groups = find_siblings(survey);
  std::map<ValueId, const Siblings*> group_of;
  for (const Siblings& group : groups) {
    const FusionSite site{FusionRule::siblings, survey.call(group[0]).covers[0]};
    if (!policy.allows(site)) continue;
    made.push_back({site, {}});
    for (const ValueId id : group) {
      group_of[id] = &group;
      made.back().values.push_back(survey.call(id).covers[0]);
    }
  }
  if (group_of.empty()) return given;

  std::vector<KernelCall> calls = given.calls;
  std::map<const Siblings*, std::pair<ValueId, i64>> merged;  // the call, and the filters that have been handed out
  Rebuilder rebuilder(given.traced);
  rebuilder.for_each_node_constants_first([&](ValueId id) {
    const auto found = group_of.find(id);
    if (found == group_of.end()) return rebuilder.copy(id);
    auto& [call, taken] = merged[found->second];
    if (taken == 0) call = add_merged_call(survey, *found->second, rebuilder, calls);
    const TensorType& type = survey.graph()[id].type;
    Exprs index = axes_of(type.shape);
    index.back() = index.back() + std::exchange(taken, taken + type.shape.back());
    return rebuilder.compute(type, rebuilder.graph().at(call, index));
  });
  return {rebuilder.finish(), std::move(calls)};
}

}  // namespace convtune
