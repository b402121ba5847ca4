#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "codegen/program.hpp"

namespace convtune::emulator {

// The program as C++ for this processor, line for line. Each asm statement becomes a call of the machine with the same
// text and operands, and each kernel gets a `Start` (machine/interface.hpp).
std::string host_source(const Program& program);

// The text of each asm statement in some source.
std::vector<std::string> asm_texts(std::string_view source);

}  // namespace convtune::emulator
