// weight_recipe.cpp describes the stored form.
#include "refit/recipe_writer.hpp"

#include <set>

#include "refit/node_json.hpp"
#include "support/json_writing.hpp"

namespace convtune {
namespace {

// The importer's own tables have no name, unless they are lists of sizes that it folded.
bool is_compilers_table(const Node& node) {
  constexpr i64 kLongestList = 4 * Graph::kMostRank;
  return !node.follows_parameter &&
         (node.name.empty() || (!is_real(node.type.dtype) && node.type.elements() <= kLongestList));
}

}  // namespace

RecipeWriter::RecipeWriter(const Graph& imported) : outline_(imported) {
  for (size_t use = 0; use < outline_.uses.size(); ++use)
    uses_[imported[outline_.uses[use]].as<node::Constant>()->tensor].push_back(use);
}

size_t RecipeWriter::add_weight(const Graph& lowered, ValueId weight) {
  std::set<ValueId> needed = {weight};
  for (auto id = needed.end(); id != needed.begin();) {
    const std::vector<ValueId>& inputs = lowered[*--id].inputs;
    needed.insert(inputs.begin(), inputs.end());
  }
  Json sources = Json::array();
  Json nodes = Json::array();
  std::map<ValueId, size_t> numbers;
  for (const ValueId id : needed) {
    if (lowered[id].as<node::Constant>() == nullptr) continue;
    numbers[id] = sources.size();
    sources.push_back(source_number(lowered[id]));
  }
  for (const ValueId id : needed) {
    if (!numbers.emplace(id, sources.size() + nodes.size()).second) continue;
    Json& node = nodes.emplace_back(node_json(lowered[id]));
    node["origin"] = lowered[id].origin;
    node["inputs"] = Json::array();
    for (const ValueId input : lowered[id].inputs) node["inputs"].push_back(numbers.at(input));
  }
  Json stored = {{"sources", sources}, {"nodes", nodes}};
  const auto [entry, is_new] =
      weight_numbers_.emplace(to_string(lowered[weight].type) + dump_any_text(stored, -1), weights_.size());
  if (is_new) weights_.push_back(std::move(stored));
  return entry->second;
}

std::string RecipeWriter::text() const {
  return dump_any_text({{"outline", outline_.hashes}, {"sources", sources_}, {"weights", weights_}}, -1);
}

size_t RecipeWriter::source_number(const Node& node) {
  const Tensor tensor = node.as<node::Constant>()->tensor;
  const auto [entry, is_new] = source_numbers_.emplace(tensor, sources_.size());
  if (!is_new) return entry->second;
  Json& source = sources_.emplace_back(type_json(tensor->type()));
  source["name"] = node.name;
  source["uses"] = uses_[tensor];
  if (uses_[tensor].empty() || is_compilers_table(node))
    source["bytes"] = std::vector<unsigned char>(tensor->bytes.begin(), tensor->bytes.end());
  return entry->second;
}

}  // namespace convtune
