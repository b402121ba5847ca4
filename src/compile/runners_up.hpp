#pragma once

#include "compile/kernel_supply.hpp"

namespace convtune {

// A short kernel overlaps with its neighbours, so the fastest one alone need not be the fastest in a model. This times
// the whole model with each close runner-up in a winner's place, and keeps those that make it faster. The times are
// stored, and decide later compilations of the same model.
void take_faster_runners_up(const LoweredModel& model, StepKernels& kernels, KernelSupply& supply,
                            const CompileOptions& options);

}  // namespace convtune
