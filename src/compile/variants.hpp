#pragma once

#include "compile/kernel_supply.hpp"

namespace convtune {

// Changes kernels in ways that only their place in a model allows. A step may walk backwards, run beside the one before
// it, or be given its weights in the layout to which it would otherwise copy them at each run. Those weights are added
// to the model. A step keeps its kernel if the new one does not compile as well.
void fit_kernels_to_model(LoweredModel& model, StepKernels& kernels, const KernelSupply& supply);

}  // namespace convtune
