#include "engine/taped_steps.hpp"

#include "plan/model_shapes.hpp"

namespace convtune {

TapedSteps::TapedSteps(const ModelPlan& plan, std::vector<ModelPlan::Step> steps)
    : tape_(range_names(plan)), steps_(std::move(steps)), plans_(plan.kernels.size()) {
  for (ModelPlan::Step& step : steps_) {
    for (auto& [buffer, binding] : step.buffers) binding.offset = tape_.add(binding.offset);
    add_plan(step.kernel, plan.kernels[step.kernel].plan);
    for (auto& [kernel, cost] : step.choices) {
      cost = tape_.add(cost);
      add_plan(kernel, plan.kernels[kernel].plan);
    }
  }
}

void TapedSteps::use_kernel(size_t step, size_t kernel, const LaunchPlan& launches) {
  add_plan(kernel, launches);
  steps_.at(step).kernel = kernel;
  steps_.at(step).choices.clear();
}

void TapedSteps::add_plan(size_t kernel, const LaunchPlan& launches) {
  LaunchPlan& taped = plans_.at(kernel);
  if (!taped.launches.empty()) return;
  taped = launches;
  // A kernel of fixed sizes may know its own batch by that name.
  for (Launch& launch : taped.launches)
    for_each_size(launch, [&](Dim& size) { size = tape_.add(size.with(kBatchName, launches.batch)); });
}

}  // namespace convtune
