#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "space/device.hpp"
#include "support/integers.hpp"

namespace convtune {

// What ptxas reports; for several kernels, the worst of each.
struct KernelUsage {
  i64 registers = 0;
  i64 spilled_bytes = 0;
  bool serialised = false;  // it could not keep wgmma instructions in flight together

  bool handicapped() const { return spilled_bytes > 0 || serialised; }
};

struct Compilation {
  std::string image;  // a cubin, or PTX for the driver to finish; empty if compiling failed
  std::string log;
  KernelUsage usage;

  bool ok() const { return !image.empty(); }
  std::string first_error() const;  // one line of the log
};

struct CompileTarget {
  std::string arch_name;  // "sm_90a"
  bool ptx = false;

  bool operator==(const CompileTarget&) const = default;
};

// A cubin for the device, or PTX when it runs the code of an older architecture.
CompileTarget compile_target(const Device& device);
// For a stored program, which was written for `arch`.
CompileTarget compile_target(Device device, int arch);

std::vector<std::string> compiler_options(const CompileTarget& target);

// Compiles C++17 with NVRTC, in this process. Needs no GPU.
Compilation compile(const std::string& source, const CompileTarget& target);

KernelUsage parse_usage(std::string_view log);

std::string compiler_version();  // "NVRTC 13.0"

}  // namespace convtune
