#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codegen/cubin_cache.hpp"
#include "compile/first_use.hpp"
#include "compile/guess.hpp"
#include "compile/results.hpp"
#include "ir/size_formula.hpp"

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
  Program program;
  Compilation compilation;
};

Selected compiled(Choice choice, Program program, const Device& device, const Compiler& compiler = cached_compiler());

// Why the kernel must not be used, or empty. Without a check, it need only have compiled.
std::string defect_of(const Selected& kernel, const ProgramCheck& check);

// Gives the index of its choice.
using Chooser = std::function<i64(const std::vector<Choice>&)>;

// The stored winner, or the chooser's choice if there is one, or else the best guess. A kernel that does not compile
// or fails `check` gives way to the next guess, and the origin then says so. Only a measured trial that today's
// templates still render goes unchecked. `results` may be null. Throws Error if no kernel is left.
Selected select_kernel(const Results* results, const Problem& problem, const Device& device, const ProgramCheck& check,
                       const Chooser& chooser = {}, const TrialFilter& filter = {},
                       const Compiler& compiler = cached_compiler());

// The likeliest few guesses that can take the whole range, with a workspace of reasonable size. There may be none.
std::vector<Guess> varying_guesses(const Results* results, const Problem& problem, const std::vector<SizeRange>& ranges,
                                   const Device& device, const TrialFilter& filter = {});

// For a problem that varies, whose trials are those of `tuned`, its form at one size. It has the parameters of the
// fastest of them that can take the whole range, or else of the best guess. It is always checked.
Selected select_varying_kernel(const Results* results, const Problem& problem, const std::vector<SizeRange>& ranges,
                               const Problem& tuned, const Device& device, const ProgramCheck& check,
                               const Compiler& compiler = cached_compiler());

}  // namespace convtune
