#pragma once

#include <vector>

#include "codegen/program.hpp"
#include "compile/assembly.hpp"
#include "compile/ranged_problems.hpp"

namespace convtune {

// The model with every fusion that the device has. Each step has a random family and configuration, not compiled.
inline ModelPlan plan_with_any_kernels(ModelBuilder& model, const Device& device) {
  const FusionPolicy policy{.can_run = [&](const ChainProblem& chain) { return has_configuration(chain, device); }};
  const LoweredModel lowered = lower_model(model.graph, {}, policy);
  std::vector<ModelPlan::Kernel> kernels;
  std::vector<size_t> of_step;
  for (const LoweredModel::Step& step : lowered.steps) {
    const Candidate candidate = RangedProduct::any_candidate(step.problem, device, model.dice);
    const Program program = render_program(step.problem, device, candidate);
    of_step.push_back(kernels.size());
    kernels.push_back({candidate.family, to_string(candidate.config), to_flags(step.problem), program.source, "no code",
                       program.plan, std::nullopt, 0});
  }
  return assemble(lowered, std::move(kernels), of_step, pack_weights(lowered), device).plan;
}

}  // namespace convtune
