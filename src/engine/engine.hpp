#pragma once

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/taped_steps.hpp"
#include "gpu/contexts.hpp"
#include "plan/model_shapes.hpp"

namespace convtune {

// The GPU memory of one run. Each pointer is aligned to 16 bytes, and may be null only if what it holds is empty.
struct EngineCall {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  void* workspace = nullptr;
  std::span<const i64* const> shapes{};  // as ModelShapes::sizes_for takes them
};

// A model on a GPU: its kernels and its weights. It keeps no reference to the plan. Any thread may run it, whatever
// context that thread has, and several may at once if each has a workspace of its own.
class Engine {
 public:
  // `gpu` chooses the context as in HeldContext. Throws BadInput if the plan fails check_model, and GpuUnusable, with
  // the command that rebuilds it, if that GPU cannot run it.
  explicit Engine(const ModelPlan& plan, int gpu = -1);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  const ModelShapes& shapes() const { return shapes_; }
  const std::vector<ModelPlan::Port>& inputs() const { return shapes_.inputs(); }
  const std::vector<ModelPlan::Port>& outputs() const { return shapes_.outputs(); }
  i64 workspace_bytes() const { return workspace_bytes_; }
  size_t steps() const { return profiles_[0].steps().size(); }  // at the typical sizes
  int gpu() const { return context_.device(); }
  // Empty, unless it was tuned for a GPU of another size and so may be slower than it could be.
  const std::string& warning() const { return warning_; }

  // These enqueue kernels and allocate nothing, so a graph may capture them. They throw BadInput, before any launch,
  // if it does not take the shapes, a pointer is null or misaligned, or an output or the workspace overlaps anything
  // else.
  void run(const EngineCall& call, CUstream stream) const { run_steps(0, SIZE_MAX, call, stream); }
  void run_steps(size_t first, size_t end, const EngineCall& call, CUstream stream) const;

  // As `run`, in far less time on the host: once a set of pointers and shapes has come twice, it launches a CUDA graph.
  void replay(const EngineCall& call, CUstream stream) const;

  // Gives a weight other values, after the work that is on the stream, and waits for that. Its address stays the same.
  // Throws BadInput if there is no such weight, or it has another size.
  void set_weight(size_t index, std::string_view bytes, CUstream stream) const;

  // Lets a step run another of the plan's kernels, which must need only the step's buffers. It is for comparing
  // kernels, and `replay` may not notice it.
  void use_kernel(size_t step, size_t kernel);

  // Where a step's buffer lies in that call, for looking at it between steps.
  CUdeviceptr address_of(const Binding& binding, const EngineCall& call) const;

  // Waits for all the work on a stream of its context.
  void wait(CUstream stream) const;

 private:
  struct Loaded;

  void check_call(const EngineCall& call, const RunSizes& sizes) const;
  CUdeviceptr start_of(const Binding& binding, const EngineCall& call) const;

  HeldContext context_;
  ModelShapes shapes_;
  std::vector<TapedSteps> profiles_;  // as ModelShapes::profile_for numbers them
  i64 workspace_bytes_;
  std::string warning_;
  std::unique_ptr<const Loaded> loaded_;
};

}  // namespace convtune
