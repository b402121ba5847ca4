#include "search/workers.hpp"

#include "codegen/compile_pool.hpp"
#include "profiler/worker.hpp"

namespace convtune {

void serve_if_worker(int argc, const char* const* argv) {
  if (argc != 2) return;
  if (argv[1] == kCompileWorkerArgument) serve_compiles();
  if (argv[1] == kGpuWorkerArgument) serve_measurements();
}

std::string own_executable() { return "/proc/self/exe"; }

}  // namespace convtune
