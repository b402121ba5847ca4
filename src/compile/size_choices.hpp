#pragma once

#include <vector>

#include "compile/assembly.hpp"
#include "compile/kernel_supply.hpp"
#include "compile/wave_time.hpp"

namespace convtune {

// A kernel, and how long it took at each of a profile's sizes.
struct TimedKernel {
  size_t kernel = 0;
  Tiles tiles;
  std::vector<TimeAtSizes> times;
};

// The costs of those that are worth keeping. The first is the profile's own, which another must clearly beat.
std::vector<ModelPlan::Choice> useful_choices(const std::vector<TimedKernel>& timed);

// These two let a profile's steps pick their kernels by size. `sizes` are some that it serves, starting with its own.

// Builds and checks the promising alternatives, and adds them to `kernels`. The choices have no costs yet.
KernelChoices add_alternatives(const LoweredModel& model, StepKernels& kernels, const std::vector<SizeValues>& sizes,
                               KernelSupply& supply);

// Times those choices, and keeps the kernels that win somewhere. The GPU's context must be current, and nothing else
// should be running there.
KernelChoices timed_choices(const LoweredModel& model, StepKernels& kernels, KernelChoices choices,
                            const std::vector<ModelPlan::Weight>& weights, const std::vector<SizeValues>& sizes,
                            const BuildTarget& target);

}  // namespace convtune
