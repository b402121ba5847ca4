#pragma once

#include <memory>
#include <vector>

#include "problem/problem.hpp"
#include "profiler/cudnn.hpp"
#include "profiler/cudnn/descriptor.hpp"

namespace convtune::cudnn {

// No bias and no activation: the convolution alone.
inline constexpr Epilogue kBare{.bias = false, .activation = Activation::none};

// The finalised operations of the problem's graph. This needs no GPU.
std::vector<Descriptor> operations_of(const std::shared_ptr<const Library>& library, const Problem& problem);

// The finalised variant pack that gives those operations their memory.
Descriptor bind_operands(const std::shared_ptr<const Library>& library, const Epilogue& epilogue,
                         const CudnnOperands& operands);

}  // namespace convtune::cudnn
