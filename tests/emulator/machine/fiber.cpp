#include "emulator/machine/fiber.hpp"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "emulator/machine/fault.hpp"

namespace convtune::emulator {
namespace {

constexpr std::size_t kStackBytes = 256 << 10, kStackGuardBytes = 64 << 10;

Fiber* starting_fiber = nullptr;

// Instrumented, a jump would wipe the redzones of the stack that it leaves.
[[gnu::noinline, gnu::no_sanitize_address]] void jump_to(void** registers) { __builtin_longjmp(registers, 1); }

[[gnu::noinline, gnu::no_sanitize_address]] void enter(void* stack, void (*function)()) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, function, 0);
  setcontext(&context);
}

}  // namespace

Fiber::Fiber()
    : stack_(mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
      own_{.stack = stack_, .stack_bytes = kStackBytes} {
  require(stack_ != MAP_FAILED && mprotect(stack_, kStackGuardBytes, PROT_NONE) == 0, "no memory for a stack");
}

Fiber::~Fiber() { munmap(stack_, kStackBytes); }

// swapcontext would make a system call each time, and a kernel switches millions of times.
[[gnu::noinline, gnu::no_sanitize_address]] void Fiber::switch_stacks(Context& from, Context& to) {
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  if (__builtin_setjmp(from.registers) == 0) {
    if (started_) jump_to(to.registers);
    started_ = true;
    starting_fiber = this;
    enter(stack_, serve);
  }
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void Fiber::resume() { switch_stacks(caller_, own_); }

void Fiber::yield() { switch_stacks(own_, caller_); }

void Fiber::serve() {
  Fiber& fiber = *starting_fiber;
  __sanitizer_finish_switch_fiber(nullptr, &fiber.caller_.stack, &fiber.caller_.stack_bytes);
  while (true) {
    fiber.work_();
    fiber.yield();
  }
}

}  // namespace convtune::emulator
