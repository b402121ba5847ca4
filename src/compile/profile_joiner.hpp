#pragma once

#include "compile/model_compiler.hpp"
#include "passes/lowered_model.hpp"
#include "refit/recipe_writer.hpp"

namespace convtune {

// Makes one plan of several for the same model, whose kernels were chosen for different sizes. They share one
// workspace, and the weights that they read in the same layout.
class ProfileJoiner {
 public:
  explicit ProfileJoiner(const Graph& imported) : recipe_(imported) {}

  // `compiled` was assembled from `model`. The first gives the typical sizes.
  void add(const LoweredModel& model, CompiledModel compiled);
  CompiledModel finish();

 private:
  RecipeWriter recipe_;
  std::optional<CompiledModel> joined_;
  std::vector<ModelPlan::Weight> weights_;
};

}  // namespace convtune
