#pragma once

#include <memory>
#include <vector>

#include "problem/problem.hpp"
#include "profiler/cudnn.hpp"
#include "profiler/cudnn/descriptor.hpp"

namespace convtune::cudnn {

// The ways to put a problem to cuDNN. Each is served by other engines.
enum class Form {
  bare,       // the convolution alone
  fused,      // followed by the epilogue's steps
  fused_add,  // relu(convolution + 0 * output + bias), the pattern of the precompiled fused kernels
};

std::vector<Form> forms_of(const Problem& problem);

// The finalised operations of a form's graph. This needs no GPU.
std::vector<Descriptor> operations_of(const std::shared_ptr<const Library>& library, const Problem& problem, Form form);

// The finalised variant pack that gives those operations their memory.
Descriptor bind_operands(const std::shared_ptr<const Library>& library, const Epilogue& epilogue, Form form,
                         const CudnnOperands& operands);

}  // namespace convtune::cudnn
