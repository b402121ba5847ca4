#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "profiler/nest_checker.hpp"
#include "support/shared_library.hpp"

namespace convtune::emulator {

// NestChecker's kernels for one problem, run on the host.
class HostCheck {
 public:
  // `source` lacks templates/check/hardware.cuh.
  HostCheck(const std::string& source, CheckedCall call);

  // Gives `compute` the bytes of each tensor, and counts the elements of its outputs that the check rejects, those
  // between their rows included.
  std::uint64_t rejected_outputs(TestData data, const std::function<void(std::vector<std::string>&)>& compute) const;

 private:
  SharedLibrary library_;
  CheckedCall call_;
};

}  // namespace convtune::emulator
