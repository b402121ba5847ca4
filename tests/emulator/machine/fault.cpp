#include "emulator/machine/fault.hpp"

#include <sanitizer/common_interface_defs.h>

#include <cstdio>
#include <cstdlib>

#include "emulator/machine/cluster.hpp"

namespace convtune::emulator {

void fault(const std::string& message) {
  const std::string thread = Cluster::describe_running_thread();
  fmt::print(stderr, "{}\n{}\n", message, thread);
  if (!thread.empty()) __sanitizer_print_stack_trace();
  std::_Exit(1);
}

void report_false_assumption(const char* condition) { fault(fmt::format("false assumption: {}", condition)); }

}  // namespace convtune::emulator

// The runtime asks for these. Its leak check needs ptrace, which containers often deny, and a kernel cannot leak.
extern "C" const char* __asan_default_options() {
  return "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0:handle_sigfpe=1:print_legend=0";
}

extern "C" void __asan_on_error() {
  using convtune::emulator::Cluster;
  const std::string thread = Cluster::describe_running_thread();
  if (thread.empty()) return;
  const bool early = convtune::emulator::this_thread().awaits_previous_kernel;
  fmt::print(stderr, "illegal access{}\n{}\n", early ? " before the wait for the previous kernel" : "", thread);
}
