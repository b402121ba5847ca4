#pragma once

#include <string_view>

#include "codegen/program.hpp"
#include "compile/selection.hpp"
#include "profiler/check/source.hpp"

namespace convtune {

// What the auxiliary kernel of that name computes. Throws BadInput if there is none.
Definition auxiliary_definition(std::string_view name);

// The pools and the change of layout that convtune.h describes. Throws BadInput for any other name, and for a problem
// or a device that the kernel cannot take.
Program auxiliary_program(std::string_view name, const ProductProblem& problem, const Device& device);

// The auxiliary kernel of that name, checked. Throws Error if it fails.
Selected select_auxiliary(std::string_view name, const ProductProblem& problem, const IndexedGpu& gpu);

}  // namespace convtune
