#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codegen/compiler.hpp"
#include "runtime/results.hpp"

namespace convtune {

// A kernel that could run a problem.
struct Choice {
  std::string params;
  std::string origin;
  bool guess = true;
  bool plain = false;
  double latency_ms = 0;
  i64 trial = 0;
};

struct Selected {
  Choice choice;
  LaunchPlan plan;
  Compilation compilation;
};

// Gives the index of its choice.
using Chooser = std::function<i64(const std::vector<Choice>&)>;

// The stored winner, or else the best guess, unless there is a chooser. `results` may be null.
Selected select_kernel(const Results* results, const Problem& problem, const Device& device, const Chooser& chooser);

// Compiles through the user's cubin cache. Throws Error if the program does not compile.
Selected compile_choice(Choice choice, const Program& program, const Device& device);

}  // namespace convtune
