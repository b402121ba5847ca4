#pragma once

#include <vector>

#include "problem/problem.hpp"
#include "profiler/cudnn/library.hpp"
#include "profiler/tensors.hpp"

namespace convtune::cudnn {

// The operations of a convolution's graph. This needs no GPU. Throws Error if cuDNN refuses one.
std::vector<fe::Operation> operations_of(const ProductProblem& problem);

// Gives those operations their memory.
fe::VariantPack bind_operands(const ProductProblem& problem, const Operands& operands);

}  // namespace convtune::cudnn
