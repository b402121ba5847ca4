#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "emulator/cases.hpp"
#include "support/scratch.hpp"

namespace convtune::emulator {

// Compiles the case for the machine, and runs it once with its first threads going first and once with its last.
// Gives its wrong outputs, or the report of the machine or of a sanitizer: nothing if it is right. Throws Error if it
// does not compile.
std::string faults_on_the_host(const Case& one);

// A program compiled for the machine. Throws Error if it does not compile.
class HostProgram {
 public:
  // It may read `constants` before it waits for the previous kernel.
  explicit HostProgram(const Program& program, const std::set<Buffer>& constants = {});

  // For the same kernels at other sizes.
  void use_plan(const LaunchPlan& plan);

  // Runs it on the tensors' bytes. Gives the report of the machine or of a sanitizer, or nothing.
  std::string run(std::map<Buffer, std::string>& tensors, bool backwards) const;
  // For a program whose tensors are numbered.
  std::string run(std::vector<std::string>& tensors, bool backwards) const;

 private:
  ScratchFolder folder_;
  i64 batch_;
};

}  // namespace convtune::emulator
