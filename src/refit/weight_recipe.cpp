// The stored form: {"outline": [hash...], "sources": [source...], "weights": [{"sources": [...], "nodes": [...]}...]}.
// A weight's values are numbered through its sources and then its nodes, and the last is the weight.
#include "refit/weight_recipe.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <stdexcept>

#include "reference/packing.hpp"
#include "refit/node_json.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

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
