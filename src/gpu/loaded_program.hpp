#pragma once

#include <cuda.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "gpu/owners.hpp"
#include "plan/launch_plan.hpp"

namespace convtune {

// A device address for each Buffer.
using Buffers = std::array<CUdeviceptr, kMostBuffers>;

// A compiled program in the current context.
class LoadedProgram {
 public:
  LoadedProgram(const std::string& image, LaunchPlan plan);

  const LaunchPlan& plan() const { return plan_; }
  i64 workspace_bytes() const { return plan_.workspace_bytes.at(plan_.batch); }
  // Whether this GPU can hold all the blocks of one cluster at once. A small partition of a GPU may not.
  bool clusters_fit(std::span<const NamedSize> sizes) const;

  // Enqueues every launch of the plan. Tensor maps are encoded on the host and passed by value, so this is safe in a
  // graph capture. A plan that takes a batch may be given any up to its own; another batch is BadInput.
  void launch(const Buffers& buffers, CUstream stream, std::optional<i64> batch = {}) const;
  // The same by a form of its plan in which only the sizes are written differently. The caller has checked `sizes`.
  void launch_as(const LaunchPlan& plan, std::span<const NamedSize> sizes, const Buffers& buffers,
                 CUstream stream) const;

 private:
  Module module_;
  LaunchPlan plan_;
  std::vector<CUfunction> kernels_;  // one for each launch
};

}  // namespace convtune
