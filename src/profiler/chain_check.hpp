#pragma once

#include <string>

#include "problem/chain.hpp"
#include "profiler/nest_checker.hpp"

namespace convtune {

// The kernels with which NestChecker checks a chain. Compile them for check_kernels_target.
std::string chain_check_source(const ChainProblem& chain);
// The same without templates/check/hardware.cuh, which must come in front.
std::string portable_chain_check_source(const ChainProblem& chain);

CheckedCall checked_call_of(const ChainProblem& chain);

}  // namespace convtune
