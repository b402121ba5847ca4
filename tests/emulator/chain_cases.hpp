#pragma once

#include <string>

#include "families/specimen.hpp"

namespace convtune::emulator {

// Small chains that take each path through the fused kernels, in the emulator and on the GPU. They are planned for a
// GPU of two multiprocessors, and left out if `device` cannot run them.
Specimens chain_cases(const Device& device);

std::string label_of_chain(const Specimen& specimen);

}  // namespace convtune::emulator
