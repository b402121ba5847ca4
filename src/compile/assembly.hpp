#pragma once

#include <map>
#include <vector>

#include "compile/model_compiler.hpp"
#include "passes/lowered_model.hpp"

namespace convtune {

// One for each storage of a weight, in their order. Throws BadInput, naming a node, if a value is too large for its
// type.
std::vector<ModelPlan::Weight> pack_weights(const LoweredModel& model);

// By the kernel whose steps have them.
using KernelChoices = std::map<size_t, std::vector<ModelPlan::Choice>>;

// Step i runs kernels[kernel_of_step[i]], or one of that kernel's choices. Inner tensors and the kernels' own
// workspaces share one arena.
CompiledModel assemble(const LoweredModel& model, std::vector<ModelPlan::Kernel> kernels,
                       const std::vector<size_t>& kernel_of_step, std::vector<ModelPlan::Weight> weights,
                       const Device& device, const KernelChoices& choices = {});

}  // namespace convtune
