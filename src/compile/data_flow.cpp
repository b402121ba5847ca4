#include "compile/data_flow.hpp"

#include <map>
#include <set>

namespace convtune {

std::vector<ModelPlan::Flow> data_flow_of(const LoweredModel& model) {
  const Graph& graph = model.traced.graph;
  std::map<ValueId, size_t> writers;
  std::vector<ModelPlan::Flow> flows;
  for (const LoweredModel::Step& step : model.steps) {
    std::set<size_t> sources;
    std::set<size_t> outputs;
    std::set<ValueId> seen;
    // The nodes in between are computed within this step, or are views that need no step.
    for (std::vector<ValueId> pending = step.results; !pending.empty();) {
      const ValueId id = pending.back();
      pending.pop_back();
      if (graph[id].is_constant || !seen.insert(id).second) continue;
      if (const auto writer = writers.find(id); writer != writers.end()) {
        sources.insert(writer->second);
      } else {
        pending.insert(pending.end(), graph[id].inputs.begin(), graph[id].inputs.end());
      }
    }
    for (const ValueId result : step.results) {
      writers[result] = flows.size();
      const Storage& storage = model.placement.storages[model.placement.places.at(result).storage];
      if (storage.area == Binding::Area::output) outputs.insert(storage.index);
    }
    flows.push_back({.sources = {sources.begin(), sources.end()}, .outputs = {outputs.begin(), outputs.end()}});
  }
  return flows;
}

}  // namespace convtune
