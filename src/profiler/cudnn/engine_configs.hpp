#pragma once

#include <string>
#include <vector>

#include "problem/problem.hpp"
#include "profiler/cudnn/library.hpp"

namespace convtune::cudnn {

struct EngineConfig {
  fe::ManagedOpaqueDescriptor descriptor;
  std::string label;                  // the engine's index and its knobs: "eng7 k2=1 k13=0"
  bool compiled_at_run_time = false;  // so its plan is slow to prepare
  bool tried_by_pytorch = false;      // offered by the two heuristics that PyTorch's benchmark mode asks
};

// What every heuristic offers for an operation graph, best guess first, and then every engine with its default
// knobs. None is listed twice, and none multiplies in less precision than `dtype`. Throws Error if nothing
// is offered.
std::vector<EngineConfig> engine_configs(fe::OperationGraph& graph, DataType dtype);

}  // namespace convtune::cudnn
