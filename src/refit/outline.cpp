#include "refit/outline.hpp"

#include <map>
#include <nlohmann/json.hpp>
#include <ranges>

#include "refit/node_json.hpp"
#include "support/hash.hpp"

namespace convtune {
namespace {

constexpr size_t kOutlineDigits = 16;

// The order depends only on the connections, and not on the order of the nodes in the model's file.
std::vector<ValueId> depth_first(const Graph& graph, const std::vector<ValueId>& outputs) {
  std::vector<ValueId> order = graph.inputs();
  std::vector<bool> seen(graph.size());
  for (const ValueId input : order) seen[input] = true;
  std::vector<std::pair<ValueId, bool>> pending;  // with whether the node's inputs are done
  const auto visit = [&](const std::vector<ValueId>& ids) {
    for (const ValueId id : std::views::reverse(ids)) pending.emplace_back(id, false);
  };
  visit(outputs);
  while (!pending.empty()) {
    const auto [id, is_ready] = pending.back();
    pending.pop_back();
    if (is_ready) order.push_back(id);
    if (seen[id] || graph[id].as<node::Constant>() != nullptr) continue;
    seen[id] = true;
    pending.emplace_back(id, true);
    visit(graph[id].inputs);
  }
  return order;
}

}  // namespace

Outline::Outline(const Graph& graph) {
  std::vector<ValueId> outputs;
  for (const Graph::Output& output : graph.outputs()) outputs.push_back(output.value);
  nodes = depth_first(graph, outputs);

  std::map<ValueId, size_t> places;
  const auto add = [&](Json json, const std::vector<ValueId>& inputs) {
    for (const ValueId input : inputs) {
      const bool is_constant = graph[input].as<node::Constant>() != nullptr;
      json["inputs"].push_back(is_constant ? type_json(graph[input].type) : Json(places.at(input)));
      if (is_constant) uses.push_back(input);
    }
    hashes.push_back(hash_hex(json.dump()).substr(0, kOutlineDigits));
  };
  for (const ValueId id : nodes) {
    places[id] = hashes.size();
    add(node_json(graph[id]), graph[id].inputs);
  }
  add(Json::object(), outputs);
}

}  // namespace convtune
