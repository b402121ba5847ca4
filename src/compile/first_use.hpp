#pragma once

#include <functional>
#include <string>

#include "codegen/cubin_cache.hpp"
#include "codegen/program.hpp"
#include "gpu/devices.hpp"
#include "ir/size_formula.hpp"
#include "profiler/check/source.hpp"

namespace convtune {

// Says why a compiled program must not be used, or nothing if it may.
using ProgramCheck = std::function<std::string(const Program&, const Compilation&)>;

// Holds programs to the reference on that GPU, as a search does, but in this process. Each is run only once: verdicts
// are remembered in the user's cache. The check may be called from several threads and during a stream capture, and
// leaves the thread's context as it was. It throws Error if it cannot reach a verdict, or if the program faults.
ProgramCheck first_use_check(const Problem& problem, const IndexedGpu& gpu, Definition definition = Definition::product,
                             Compiler compiler = cached_compiler());

// For programs whose sizes vary, from the check of their problem at these.
ProgramCheck check_at_sizes(ProgramCheck check, SizeValues values);

}  // namespace convtune
