#pragma once

#include <span>
#include <vector>

#include "engine/engine.hpp"
#include "gpu/owners.hpp"

namespace convtune {

// Throws BadInput, naming the input, unless the model takes the tensors' types and shapes.
RunSizes sizes_of_inputs(const ModelShapes& shapes, std::span<const HostTensor> inputs);

// The inputs, outputs and workspace of an engine's runs, for callers whose tensors are on the host. The engine's
// context must be current.
class EngineMemory {
 public:
  // Throws as sizes_of_inputs does.
  EngineMemory(const Engine& engine, std::span<const HostTensor> inputs, const Stream& stream);

  EngineCall call() const { return {input_pointers_, output_pointers_, workspace_pointer_, shape_pointers_}; }
  std::vector<HostTensor> outputs(const Stream& stream) const;  // waits for the stream

 private:
  const Engine& engine_;
  RunSizes sizes_;
  std::vector<std::vector<i64>> shapes_;
  std::vector<const i64*> shape_pointers_;
  std::vector<DeviceMemory> memory_;
  std::vector<const void*> input_pointers_;
  std::vector<void*> output_pointers_;
  void* workspace_pointer_ = nullptr;
};

// From host tensors to host tensors. The engine's context must be current.
std::vector<HostTensor> run_once(const Engine& engine, std::span<const HostTensor> inputs);

}  // namespace convtune
