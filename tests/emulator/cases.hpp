#pragma once

#include <string>
#include <vector>

#include "families/specimen.hpp"
#include "profiler/float64_loop.hpp"

namespace convtune::emulator {

// One call of a program, and what it must compute.
struct Case {
  std::string label;
  Traits traits;  // a specimen's, or "pool"
  Device device;
  Program program;
  ProductProblem problem;  // with a smaller batch than was planned, if the program takes one
  decltype(&outputs_by_definition) definition = outputs_by_definition;

  // As the launch plan counts it.
  i64 batch() const { return program.plan.takes_batch() ? i64{problem.batch} : program.plan.batch; }
};

// What runs both in the emulator and on the GPU. It leaves out what the device cannot run.
std::vector<Case> cases(const Device& device);

// Those of them for the runtime's pooling kernels.
std::vector<Case> pool_cases(const Device& device);

}  // namespace convtune::emulator
