#include "compile/profile_joiner.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace convtune {

void ProfileJoiner::add(const LoweredModel& model, CompiledModel compiled) {
  ModelPlan& plan = compiled.plan;
  std::vector<size_t> numbers;  // of its weights
  for (const Storage& storage : model.placement.storages) {
    if (storage.area != Binding::Area::weight) continue;
    ModelPlan::Weight weight = std::move(plan.weights.at(numbers.size()));
    numbers.push_back(recipe_.add_weight(model.traced.graph, storage.index));
    if (numbers.back() < weights_.size()) continue;
    weight.name = fmt::format("{}{}", weights_.size(), weight.name.substr(weight.name.find('.')));
    weights_.push_back(std::move(weight));
  }
  const size_t first_kernel = joined_ ? joined_->plan.kernels.size() : 0;
  for (ModelPlan::Step& step : plan.steps) {
    step.kernel += first_kernel;
    for (ModelPlan::Choice& choice : step.choices) choice.kernel += first_kernel;
    for (auto& [buffer, binding] : step.buffers) {
      if (binding.area == Binding::Area::weight) binding.index = numbers.at(binding.index);
    }
  }
  if (!joined_) {
    joined_ = std::move(compiled);
    return;
  }
  ModelPlan& whole = joined_->plan;
  std::ranges::move(plan.kernels, std::back_inserter(whole.kernels));
  ModelPlan::Profile& profile = whole.varying.profiles.emplace_back(ModelPlan::Profile{{}, std::move(plan.steps)});
  for (const ModelPlan::Range& range : plan.varying.ranges) profile.sizes.push_back(range.typical);
  whole.workspace_bytes = std::max(whole.workspace_bytes, plan.workspace_bytes);
  joined_->most_live_bytes = std::max(joined_->most_live_bytes, compiled.most_live_bytes);
  joined_->error = std::max(joined_->error, compiled.error);
}

CompiledModel ProfileJoiner::finish() {
  CompiledModel compiled = std::move(joined_.value());
  compiled.plan.weights = std::move(weights_);
  compiled.plan.recipe = recipe_.text();
  return compiled;
}

}  // namespace convtune
