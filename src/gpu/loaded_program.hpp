#pragma once

#include <cuda.h>

#include <array>
#include <string>
#include <vector>

#include "gpu/owners.hpp"
#include "space/launch_plan.hpp"

namespace convtune {

// A device address for each Buffer.
using Buffers = std::array<CUdeviceptr, kBufferNames.size()>;

// A compiled program in the current context.
class LoadedProgram {
 public:
  LoadedProgram(const std::string& image, LaunchPlan plan);

  i64 workspace_bytes() const { return plan_.workspace_bytes.at(plan_.batch); }

  // Enqueues every launch of the plan. Tensor maps are encoded on the host and passed by value, so this is safe in a
  // graph capture.
  void launch(const Buffers& buffers, CUstream stream) const;

 private:
  Module module_;
  LaunchPlan plan_;
  std::vector<CUfunction> kernels_;  // one for each launch
};

}  // namespace convtune
