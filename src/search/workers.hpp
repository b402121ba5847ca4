#pragma once

#include <string>

namespace convtune {

// Workers are this same program, started with a hidden argument. main() calls this before anything else: it returns
// at once unless the arguments are a worker's, and then it never returns.
void serve_if_worker(int argc, const char* const* argv);

// A path that starts the running program again, even if its file has since been replaced.
std::string own_executable();

}  // namespace convtune
