#pragma once

#include <string>

#include "emulator/cases.hpp"

namespace convtune::emulator {

// Compiles the case for the machine, and runs it once with its first threads going first and once with its last.
// Gives its wrong outputs, or the report of the machine or of a sanitizer: nothing if it is right. Throws Error if it
// does not compile.
std::string faults_on_the_host(const Case& one);

}  // namespace convtune::emulator
