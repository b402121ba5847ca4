#pragma once

#include <string>
#include <vector>

#include "problem/chain.hpp"

namespace convtune {

// The values of each output, without gaps, from the bytes of each input. Both are in the order of
// ChainProblem::tensors. Layers' outputs are rounded to their type, and moments are not.
std::vector<std::vector<double>> outputs_by_definition(const ChainProblem& chain,
                                                       const std::vector<std::string>& inputs);

}  // namespace convtune
