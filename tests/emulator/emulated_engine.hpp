#pragma once

#include <fmt/core.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "emulator/host_run.hpp"
#include "engine/engine_memory.hpp"
#include "profiler/tensors.hpp"
#include "support/error.hpp"

namespace convtune::emulator {

// Runs every kernel of a model in the emulator.
class EmulatedEngine {
 public:
  // The workspace and the outputs start as NaN. Kernels are compiled when they first run.
  std::vector<HostTensor> run(const ModelPlan& whole, std::vector<HostTensor> inputs) {
    const ModelShapes shapes(whole);
    ModelPlan plan = at_sizes(whole, sizes_of_inputs(shapes, inputs));
    const auto poisoned = [](i64 bytes) { return std::string(bytes, static_cast<char>(kPoison)); };
    std::string workspace = poisoned(plan.workspace_bytes);
    std::vector<HostTensor> outputs;
    outputs.reserve(plan.outputs.size());
    for (const auto& [name, type] : plan.outputs) outputs.push_back({type.shape, type.dtype, poisoned(type.bytes())});
    const auto area_of = [&](const Binding& binding) -> std::string& {
      if (binding.area == Binding::Area::input) return inputs.at(binding.index).bytes;
      if (binding.area == Binding::Area::output) return outputs.at(binding.index).bytes;
      return binding.area == Binding::Area::weight ? plan.weights.at(binding.index).tensor.bytes : workspace;
    };

    // The machine keeps each buffer apart. So each gets a copy of its area's rest, and what changed is copied back.
    for (const ModelPlan::Step& step : plan.steps) {
      std::map<Buffer, std::string> before;
      for (const auto& [buffer, binding] : step.buffers) {
        if (buffer != Buffer::workspace) before[buffer] = area_of(binding).substr(*binding.offset.as_number());
      }
      std::map<Buffer, std::string> after = before;
      const std::string report = program_for(plan, step).run(after, /*backwards=*/false);
      if (!report.empty())
        throw Error(fmt::format("step {} ({}): {}", step.name, plan.kernels[step.kernel].family, report));
      for (const auto& [buffer, bytes] : after) {
        const Binding& binding = step.buffers.at(buffer);
        const std::string& old_bytes = before.at(buffer);
        for (size_t i = 0; i < bytes.size(); ++i) {
          if (bytes[i] != old_bytes[i]) area_of(binding)[*binding.offset.as_number() + i] = bytes[i];
        }
      }
    }
    return outputs;
  }

 private:
  const HostProgram& program_for(const ModelPlan& plan, const ModelPlan::Step& step) {
    const ModelPlan::Kernel& kernel = plan.kernels.at(step.kernel);
    std::set<Buffer> constants;
    for (const auto& [buffer, binding] : step.buffers) {
      if (binding.area == Binding::Area::weight) constants.insert(buffer);
    }
    const Program program{kernel.source, kernel.plan, plan.arch};
    HostProgram& compiled = programs_.try_emplace(kernel.source, program, constants).first->second;
    compiled.use_plan(kernel.plan);
    return compiled;
  }

  std::map<std::string, HostProgram> programs_;  // by source
};

}  // namespace convtune::emulator
