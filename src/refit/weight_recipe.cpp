// The stored form: {"outline": [hash...], "sources": [source...], "weights": [{"sources": [...], "nodes": [...]}...]}.
// A weight's values are numbered through its sources and then its nodes, and the last is the weight.
#include "refit/weight_recipe.hpp"

#include <fmt/core.h>

#include <map>
#include <set>
#include <stdexcept>

#include "reference/packing.hpp"
#include "refit/node_json.hpp"
#include "refit/outline.hpp"
#include "support/error.hpp"
#include "support/json_writing.hpp"

namespace convtune {
namespace {

const HostTensor* tensor_of(const Node& node) {
  const auto* constant = node.as<node::Constant>();
  return constant != nullptr ? constant->tensor.get() : nullptr;
}

// The importer's own tables have no name, unless they are lists of sizes that it folded.
bool is_compilers_table(const Node& node) {
  constexpr i64 kLongestList = 4 * Graph::kMostRank;
  return !node.follows_parameter &&
         (node.name.empty() || (!is_real(node.type.dtype) && node.type.elements() <= kLongestList));
}

class RecipeWriter {
 public:
  // Passes copy a constant node but share its tensor, which therefore identifies it.
  explicit RecipeWriter(const Graph& imported) : outline_(imported) {
    for (size_t use = 0; use < outline_.uses.size(); ++use)
      uses_[tensor_of(imported[outline_.uses[use]])].push_back(use);
  }

  void add_weight(const Graph& graph, ValueId weight) {
    std::set<ValueId> needed = {weight};
    for (auto id = needed.end(); id != needed.begin();) {
      const std::vector<ValueId>& inputs = graph[*--id].inputs;
      needed.insert(inputs.begin(), inputs.end());
    }
    Json sources = Json::array();
    Json nodes = Json::array();
    std::map<ValueId, size_t> numbers;
    for (const ValueId id : needed) {
      if (tensor_of(graph[id]) == nullptr) continue;
      numbers[id] = sources.size();
      sources.push_back(source_number(graph[id]));
    }
    for (const ValueId id : needed) {
      if (!numbers.emplace(id, sources.size() + nodes.size()).second) continue;
      Json& node = nodes.emplace_back(node_json(graph[id]));
      node["origin"] = graph[id].origin;
      node["inputs"] = Json::array();
      for (const ValueId input : graph[id].inputs) node["inputs"].push_back(numbers.at(input));
    }
    weights_.push_back({{"sources", sources}, {"nodes", nodes}});
  }

  std::string text() const {
    return dump_any_text({{"outline", outline_.hashes}, {"sources", sources_}, {"weights", weights_}}, -1);
  }

 private:
  size_t source_number(const Node& node) {
    const HostTensor* tensor = tensor_of(node);
    const auto [entry, is_new] = numbers_.emplace(tensor, sources_.size());
    if (!is_new) return entry->second;
    Json& source = sources_.emplace_back(type_json(tensor->type()));
    source["name"] = node.name;
    source["uses"] = uses_[tensor];
    if (uses_[tensor].empty() || is_compilers_table(node))
      source["bytes"] = std::vector<unsigned char>(tensor->bytes.begin(), tensor->bytes.end());
    return entry->second;
  }

  Outline outline_;
  std::map<const HostTensor*, std::vector<size_t>> uses_;
  std::map<const HostTensor*, size_t> numbers_;
  Json sources_ = Json::array();
  Json weights_ = Json::array();
};

BadInput malformed_recipe() { return BadInput("the engine's recipe for its weights is malformed. Compile it again."); }

template <class Action>
auto reading_recipe(const Action& action) {
  try {
    return action();
  } catch (const Json::exception&) {
    throw malformed_recipe();
  } catch (const std::out_of_range&) {
    throw malformed_recipe();
  }
}

}  // namespace

std::string recipe_text(const Graph& imported, const Graph& lowered, const std::vector<ValueId>& weights) {
  RecipeWriter writer(imported);
  for (const ValueId weight : weights) writer.add_weight(lowered, weight);
  return writer.text();
}

WeightRecipe::WeightRecipe(const ModelPlan& plan) {
  if (plan.recipe.empty()) {
    throw BadInput(fmt::format(
        "this engine is of format version 1, which does not record how its weights were packed. Compile the model "
        "again, which measures nothing that the database holds:\n  {}",
        plan.command));
  }
  reading_recipe([&] {
    const Json json = Json::parse(plan.recipe);
    json.at("outline").get_to(outline_);
    for (const Json& source : json.at("sources")) {
      sources_.push_back({source.at("name"), type_from_json(source), source.at("uses"), std::nullopt});
      if (!source.contains("bytes")) continue;
      const auto bytes = source.at("bytes").get<std::vector<unsigned char>>();
      sources_.back().stored.emplace(bytes.begin(), bytes.end());
    }
    for (const ModelPlan::Weight& weight : plan.weights) {
      const Json& stored = json.at("weights").at(weights_.size());
      weights_.push_back({weight.tensor.type(), stored.at("sources"), std::make_shared<Json>(stored.at("nodes"))});
      for (const size_t source : weights_.back().sources) {
        if (source >= sources_.size()) throw malformed_recipe();
      }
    }
  });
}

HostTensor WeightRecipe::pack(size_t weight, const std::function<std::string(size_t source)>& bytes_of) const {
  const Weight& wanted = weights_.at(weight);
  Graph graph;
  std::vector<ValueId> values;
  for (const size_t source : wanted.sources) {
    const TensorType& type = sources_[source].type;
    values.push_back(graph.add_constant({type.shape, type.dtype, bytes_of(source)}));
  }
  reading_recipe([&] {
    for (const Json& node : *wanted.nodes) {
      std::vector<ValueId> inputs;
      for (const Json& input : node.at("inputs")) inputs.push_back(values.at(input.get<size_t>()));
      graph.set_origin(node.at("origin"));
      values.push_back(add_from_json(graph, node, inputs));
    }
  });
  if (values.empty() || graph.shape(values.back()) != wanted.type.shape) throw malformed_recipe();
  // A concatenation or a product takes its operands' type when it is added, and a pass may have given it another.
  const Expr element = graph.at(values.back(), axes_of(wanted.type.shape));
  const bool has_type = graph.dtype(values.back()) == wanted.type.dtype;
  return packed_value(graph, has_type ? values.back() : graph.add_compute(wanted.type, element));
}

}  // namespace convtune
