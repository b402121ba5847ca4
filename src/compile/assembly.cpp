#include "compile/assembly.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "compile/data_flow.hpp"
#include "plan/memory_plan.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

// The name of its first node, with a number if another step has that already.
std::string step_name(const LoweredModel::Step& step, std::map<std::string, int>& taken) {
  const std::string base = step.nodes.empty() ? "copy" : step.nodes.front();
  std::string name = base;
  while (taken.contains(name)) name = fmt::format("{}#{}", base, ++taken[base]);
  taken[name] = 1;
  return name;
}

void describe_ports(const Graph& graph, ModelPlan& plan) {
  const auto port = [&](const std::string& name, ValueId value) {
    return ModelPlan::Port{name, {graph.dtype(value), typical(graph.shape(value))}};
  };
  for (const ValueId input : graph.inputs()) plan.inputs.push_back(port(graph[input].name, input));
  for (const Graph::Output& output : graph.outputs()) plan.outputs.push_back(port(output.name, output.value));
  if (graph.ranges().empty()) return;

  for (const auto& [name, least, most, typical, conditions] : graph.ranges())
    plan.varying.ranges.push_back({name, least, typical, most, {conditions.begin(), conditions.end()}});
  for (const ValueId input : graph.inputs()) {
    std::vector<Dim>& shape = plan.varying.input_shapes.emplace_back();
    for (const Size size : graph.shape(input))
      shape.push_back(size.varies() ? Dim::named(names_in(size).at(0)) : Dim(size));
  }
  for (const Graph::Output& output : graph.outputs()) {
    const Shape& shape = graph.shape(output.value);
    plan.varying.output_shapes.emplace_back(shape.begin(), shape.end());
  }
}

}  // namespace

std::vector<ModelPlan::Weight> pack_weights(const LoweredModel& model) {
  std::vector<Storage> storages = model.placement.storages;
  std::erase_if(storages, [](const Storage& storage) { return storage.area != Binding::Area::weight; });
  std::vector<ModelPlan::Weight> weights(storages.size());
  for_each_in_parallel(storages.size(), [&](size_t index) {
    const Node& node = model.traced.graph[storages[index].index];
    weights[index] = {fmt::format("{}.{}", index, node.name.empty() ? node.origin : node.name),
                      weight_of(model, storages[index])};
  });
  return weights;
}

CompiledModel assemble(const LoweredModel& model, std::vector<ModelPlan::Kernel> kernels,
                       const std::vector<size_t>& kernel_of_step, std::vector<ModelPlan::Weight> weights,
                       const Device& device, const KernelChoices& choices) {
  const Graph& graph = model.traced.graph;
  const std::vector<Storage>& storages = model.placement.storages;
  CompiledModel compiled;
  ModelPlan& plan = compiled.plan;
  describe_ports(graph, plan);
  plan.kernels = std::move(kernels);
  plan.weights = std::move(weights);
  plan.gpu = device.name;
  plan.arch = device.arch;
  plan.hardware_arch = device.hardware_arch;
  plan.multiprocessors = device.multiprocessors;

  const auto choices_of = [&](size_t step) {
    const auto found = choices.find(kernel_of_step.at(step));
    return found != choices.end() ? found->second : std::vector<ModelPlan::Choice>();
  };
  const auto own_bytes = [&](size_t kernel) {
    const LaunchPlan& launches = plan.kernels.at(kernel).plan;
    return most_of(launches.workspace_bytes.with(kBatchName, launches.batch), graph.ranges());
  };

  // One for each storage, and then for each step's own workspace. Each has room for the largest sizes.
  std::vector<Lifetime> lifetimes(storages.size());
  for (size_t step = 0, moment = 0; step < model.steps.size(); ++step) {
    if (!model.steps[step].beside_previous) moment = step;  // steps that run side by side must not share memory
    for (const auto& [buffer, pointer] : model.steps[step].buffers) {
      if (storages[pointer.storage].area != Binding::Area::workspace) continue;
      Lifetime& lifetime = lifetimes[pointer.storage];
      lifetime = {storages[pointer.storage].bytes.most(), lifetime.bytes > 0 ? lifetime.first_step : moment, moment};
    }
    i64 bytes = own_bytes(kernel_of_step.at(step));
    for (const ModelPlan::Choice& choice : choices_of(step)) bytes = std::max(bytes, own_bytes(choice.kernel));
    lifetimes.push_back({bytes, moment, moment});
  }
  const MemoryPlan memory = plan_memory(lifetimes);
  plan.workspace_bytes = memory.bytes;
  compiled.most_live_bytes = memory.most_live_bytes;

  std::vector<Binding> starts;
  size_t weight = 0;
  for (const auto& [area, index, bytes] : storages) {
    const bool is_inner = area == Binding::Area::workspace;
    starts.push_back(
        {area, area == Binding::Area::weight ? weight++ : index, is_inner ? memory.offsets[starts.size()] : 0});
  }
  std::map<std::string, int> names;
  const std::vector<ModelPlan::Flow> flows = data_flow_of(model);
  const std::vector<i64> live = live_bytes(lifetimes);
  for (const LoweredModel::Step& lowered : model.steps) {
    const size_t own = storages.size() + plan.steps.size();
    ModelPlan::Step step{step_name(lowered, names), lowered.nodes, kernel_of_step[plan.steps.size()], {}};
    step.choices = choices_of(plan.steps.size());
    step.flow = flows[plan.steps.size()];
    step.flow->live_bytes = live[lifetimes[own].first_step];
    for (const auto& [buffer, pointer] : lowered.buffers) {
      step.buffers[buffer] = starts[pointer.storage];
      step.buffers[buffer].offset = starts[pointer.storage].offset + Dim(pointer.offset);
    }
    if (lifetimes[own].bytes > 0) step.buffers[Buffer::workspace] = {Binding::Area::workspace, 0, memory.offsets[own]};
    plan.steps.push_back(std::move(step));
  }
  return compiled;
}

}  // namespace convtune
