#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "gpu/devices.hpp"
#include "gpu/loaded_program.hpp"

namespace convtune {

// A negative index means the GPU of the thread's context, or else the first. Throws GpuUnusable.
IndexedGpu gpu_at(int index);

// A compiled program that runs in whichever context its caller has, and is loaded into each at its first launch there.
class Runnable {
 public:
  Runnable(std::string image, LaunchPlan plan, IndexedGpu gpu);
  Runnable(const Runnable&) = delete;
  Runnable& operator=(const Runnable&) = delete;
  ~Runnable();

  i64 workspace_bytes() const { return plan_.workspace_bytes.at(plan_.batch); }

  // Safe from several threads. Throws BadInput if a buffer that the plan uses is null or misaligned.
  void launch(const Buffers& buffers, CUstream stream) const;

 private:
  struct Loaded {
    CUcontext context;
    LoadedProgram program;
  };

  const LoadedProgram& in_current_context() const;

  std::string image_;
  LaunchPlan plan_;
  IndexedGpu gpu_;
  std::set<Buffer> used_ = buffers_used(plan_);
  mutable std::mutex mutex_;
  // By the context's id, since a new context may have the address of a destroyed one.
  mutable std::map<unsigned long long, Loaded> loaded_;
};

}  // namespace convtune
