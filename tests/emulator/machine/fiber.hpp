#pragma once

#include <cstddef>
#include <functional>

namespace convtune::emulator {

// A stack on which a function runs in turns with the caller. It serves one function after another.
class Fiber {
 public:
  Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  // The last one must have returned.
  void assign(std::function<void()> work) { work_ = std::move(work); }
  // Runs the function until it yields or returns.
  void resume();
  // From within the function.
  void yield();

 private:
  struct Context {
    void* registers[5] = {};  // of __builtin_setjmp
    const void* stack = nullptr;
    std::size_t stack_bytes = 0;
  };

  static void serve();
  void switch_stacks(Context& from, Context& to);

  void* stack_;
  bool started_ = false;
  std::function<void()> work_;
  Context own_, caller_;
};

}  // namespace convtune::emulator
