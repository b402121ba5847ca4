// The convtune_recipe functions of convtune.h.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "plan/engine_file.hpp"
#include "refit/node_json.hpp"
#include "refit/weight_recipe.hpp"
#include "runtime/convtune.h"
#include "support/c_calls.hpp"
#include "support/json_writing.hpp"

struct convtune_recipe {
  explicit convtune_recipe(const convtune::ModelPlan& plan)
      : recipe(plan), bare_engine(engine_file_bytes(plan, convtune::EngineWeights::left_out)) {
    using convtune::Json;
    Json list = Json::array();
    for (const convtune::ModelPlan::Weight& weight : plan.weights) {
      Json sources = Json::array();
      for (const size_t index : recipe.sources_of(list.size())) {
        const convtune::WeightRecipe::Source& source = recipe.sources()[index];
        if (!source.stored) sources.emplace_back(convtune::type_json(source.type))["name"] = source.name;
      }
      list.push_back({{"bytes", weight.tensor.type().bytes()}, {"sources", sources}});
    }
    count = list.size();
    weights = convtune::dump_any_text(list, -1);
  }

  convtune::WeightRecipe recipe;
  std::string bare_engine;
  std::string weights;
  size_t count = 0;
};

convtune_status convtune_recipe_open(const void* engine, size_t size, convtune_recipe** recipe) {
  using convtune::given;
  return convtune::status_of<convtune_status>([&] {
    *given(recipe, "recipe") = nullptr;
    const std::string_view file(static_cast<const char*>(given(engine, "engine")), size);
    *recipe = new convtune_recipe(convtune::parse_engine_file(file, convtune::EngineWeights::left_out));
  });
}

void convtune_recipe_close(convtune_recipe* recipe) { delete recipe; }

const char* convtune_recipe_weights(const convtune_recipe* recipe) {
  return recipe != nullptr ? recipe->weights.c_str() : nullptr;
}

const void* convtune_recipe_bare_engine(const convtune_recipe* recipe, size_t* size) {
  if (recipe == nullptr || size == nullptr) return nullptr;
  *size = recipe->bare_engine.size();
  return recipe->bare_engine.data();
}

convtune_status convtune_recipe_pack(const convtune_recipe* recipe, int weight, const void* const* sources,
                                     void* packed) {
  using convtune::given;
  return convtune::status_of<convtune_status>([&] {
    if (weight < 0 || static_cast<size_t>(weight) >= given(recipe, "recipe")->count)
      throw convtune::BadInput(fmt::format("the engine has no weight {}", weight));
    size_t next = 0;
    const convtune::HostTensor tensor = recipe->recipe.pack(weight, [&](size_t index) {
      const convtune::WeightRecipe::Source& source = recipe->recipe.sources()[index];
      if (source.stored) return *source.stored;
      const void* values = given(given(sources, "sources")[next++], "a source");
      return std::string(static_cast<const char*>(values), source.type.bytes());
    });
    std::memcpy(given(packed, "packed"), tensor.bytes.data(), tensor.bytes.size());
  });
}
