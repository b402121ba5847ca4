#pragma once

#include <vector>

#include "ir/dim_tape.hpp"
#include "plan/model_plan.hpp"

namespace convtune {

// One profile as an engine runs it. Every size in its steps and launch plans is a stand-in from its tape.
class TapedSteps {
 public:
  TapedSteps(const ModelPlan& plan, std::vector<ModelPlan::Step> steps);

  const DimTape& tape() const { return tape_; }
  const std::vector<ModelPlan::Step>& steps() const { return steps_; }
  // Of a kernel that one of the steps may run.
  const LaunchPlan& plan_of(size_t kernel) const { return plans_[kernel]; }

  // The step loses its choices.
  void use_kernel(size_t step, size_t kernel, const LaunchPlan& launches);

 private:
  void add_plan(size_t kernel, const LaunchPlan& launches);

  DimTape tape_;
  std::vector<ModelPlan::Step> steps_;
  std::vector<LaunchPlan> plans_;  // by kernel
};

}  // namespace convtune
