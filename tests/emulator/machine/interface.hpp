#pragma once

#include <initializer_list>

// What the machine gives a kernel that it loads. Every kernel includes this, so it includes next to nothing.
namespace convtune::emulator {

struct Dim3 {
  unsigned x = 0, y = 0, z = 0;
};

// Of the thread that is running.
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;

// An operand of an asm statement. An output has a place, and an input a value.
struct Operand {
  void* place;
  unsigned long long value;
  int bytes;
};

// Runs the instructions of an asm statement. `text` must be a literal.
void execute(const char* text, std::initializer_list<Operand> operands);

[[noreturn]] void report_false_assumption(const char* condition);

// The kernel's side: calls an entry point with its parameters, given as cuLaunchKernel takes them.
using Start = void(void** parameters);

}  // namespace convtune::emulator
