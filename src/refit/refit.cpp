#include "refit/refit.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "refit/outline.hpp"
#include "refit/weight_recipe.hpp"
#include "support/error.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

constexpr std::string_view kCompileInstead =
    "Export both models with the same options, or compile this model instead. With the same --db, equal kernels are "
    "not tuned again.";

const std::string& bytes_of_constant(const Node& node) { return node.as<node::Constant>()->tensor->bytes; }

// The node's constants that no formula loads from, since the importer took their values.
std::set<std::string> compiled_in_constants(const Graph& graph, const Outline& outline, const std::string& origin) {
  std::set<std::string> names;
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.origin == origin && node.as<node::Constant>() != nullptr && !node.name.empty() &&
        std::ranges::count(outline.uses, id) == 0) {
      names.insert(node.name);
    }
  }
  return names;
}

void require_same_network(const WeightRecipe& recipe, const Graph& graph, const Outline& outline) {
  if (outline.hashes == recipe.outline()) return;
  const size_t place = std::ranges::mismatch(outline.hashes, recipe.outline()).in1 - outline.hashes.begin();
  if (place >= outline.nodes.size())
    throw BadInput(fmt::format("its outputs are not those of the engine's model.\n{}", kCompileInstead));
  const Node& node = graph[outline.nodes[place]];
  const std::set<std::string> constants = compiled_in_constants(graph, outline, node.origin);
  throw BadInput(fmt::format(
      "its {} '{}' differs from that of the engine's model, in its operation, types or sizes{}.\n{}",
      node.as<node::Input>() != nullptr ? "input" : "node", node.origin,
      constants.empty()
          ? ""
          : fmt::format(", or in the value of '{}', which is compiled into a kernel", fmt::join(constants, "' or '")),
      kCompileInstead));
}

const std::string& bytes_of_source(const WeightRecipe::Source& source, const Graph& graph, const Outline& outline) {
  if (source.uses.empty()) return source.stored.value();
  const Node& first = graph[outline.uses.at(source.uses[0])];
  for (const size_t use : source.uses) {
    const Node& other = graph[outline.uses.at(use)];
    if (&other == &first || bytes_of_constant(other) == bytes_of_constant(first)) continue;
    throw BadInput(fmt::format("its tensors '{}' and '{}' differ, and the engine's model has one, '{}', for both.\n{}",
                               first.name, other.name, source.name, kCompileInstead));
  }
  return bytes_of_constant(first);
}

}  // namespace

size_t refit(ModelPlan& plan, const Graph& imported) {
  const WeightRecipe recipe(plan);
  const Outline outline(imported);
  require_same_network(recipe, imported, outline);
  std::vector<const std::string*> sources;
  for (const WeightRecipe::Source& source : recipe.sources())
    sources.push_back(&bytes_of_source(source, imported, outline));

  std::vector<HostTensor> packed(plan.weights.size());
  for_each_in_parallel(packed.size(), [&](size_t weight) {
    packed[weight] = recipe.pack(weight, [&](size_t source) { return *sources[source]; });
  });
  size_t changed = 0;
  for (size_t weight = 0; weight < packed.size(); ++weight) {
    changed += packed[weight].bytes != plan.weights[weight].tensor.bytes ? 1 : 0;
    plan.weights[weight].tensor = std::move(packed[weight]);
  }
  plan.verified &= changed == 0;
  return changed;
}

}  // namespace convtune
