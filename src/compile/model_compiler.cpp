#include "compile/model_compiler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "compile/assembly.hpp"
#include "compile/engine_check.hpp"
#include "compile/fusion_choice.hpp"
#include "compile/narrow_types.hpp"
#include "compile/runners_up.hpp"
#include "compile/sample_inputs.hpp"
#include "compile/variants.hpp"
#include "gpu/devices.hpp"
#include "search/candidates.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

BuildTarget find_target(const SearchOptions& options, CompileObserver& observer) {
  BuildTarget target;
  const Gpus gpus =
      options.offline ? Gpus{.devices = {}, .absence = "--offline was given", .driver_version = ""} : find_gpus();
  if (gpus.devices.empty() && options.gpus.empty()) {
    target.device = target_device(options.target);
    observer.notice(fmt::format("Cannot measure or check: {}. Building an unverified engine for {}.", gpus.absence,
                                target.device.name));
  } else {
    target.gpu = choose_gpus(gpus, options.gpus).at(0);
    target.device = choose_gpu(gpus, target.gpu);
  }
  if (options.arch != 0) target.device = as_older_arch(target.device, options.arch);
  return target;
}

Precision precision_for(const CompileOptions& options, const Device& device) {
  const std::optional<DataType> dtype = options.dtype;
  if (dtype && *dtype > DataType::f32) {
    throw BadInput(fmt::format("a model cannot be compiled as {}; use f16, bf16, tf32 or f32", to_string(*dtype)));
  }
  const bool is_exact = dtype == DataType::f32 || (options.exact_convolutions && options.exact_matmuls);
  return {.inner = dtype == DataType::tf32 ? DataType::f32 : dtype,
          .tf32_products = !is_exact && (dtype == DataType::tf32 || device.arch >= 80),
          .exact_convolutions = options.exact_convolutions,
          .exact_matmuls = options.exact_matmuls};
}

// The one that most elements have.
DataType usual_type(const Graph& graph, const Precision& precision) {
  std::map<DataType, double> elements = {{DataType::f32, 0}};
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (is_real(graph.dtype(id))) elements[graph.dtype(id)] += static_cast<double>(graph[id].type.elements());
  }
  const DataType dtype = precision.inner.value_or(
      std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first);
  return dtype == DataType::f32 && precision.tf32_products ? DataType::tf32 : dtype;
}

}  // namespace

CompiledModel compile_model(const Graph& graph, const CompileOptions& options, CompileObserver& observer) {
  KernelSupply supply(options, find_target(options.search, observer), observer);
  const BuildTarget& target = supply.target();
  Precision precision = precision_for(options, target.device);
  for (const LoweredModel::Step& step : lower_model(graph, precision).steps) {
    at_place(fmt::format("node '{}'", step.nodes.empty() ? "" : step.nodes[0]),
             [&] { require_types(step.problem, target.device); });
    require_fit(step.problem, target.device);
  }

  // The unfused graph runs first, since the sizes of its values decide which tensors a narrow type can hold.
  std::optional<EngineCheck> engine_check;
  if (target.gpu) {
    observer.stage_started("running the unfused model");
    engine_check.emplace(graph, sample_inputs(graph, options.sample, options.search.seed), target.device,
                         options.search);
    precision.wide = nodes_needing_f32(graph, precision, engine_check->statistics());
  }

  LoweredModel model = lower_with_best_fusions(graph, precision, options, supply, observer);
  if (const std::string text = describe_widened(graph, model, precision); !text.empty()) observer.notice(text);
  StepKernels kernels = supply.kernels_for(model);
  take_faster_runners_up(model, kernels, supply, options);
  fit_kernels_to_model(model, kernels, supply);
  CompiledModel compiled =
      assemble(model, std::move(kernels.kernels), kernels.of_step, pack_weights(model), target.device);
  ModelPlan& plan = compiled.plan;
  plan.recipe = recipe_of(graph, model);
  plan.dtype = usual_type(graph, precision);
  if (engine_check) {
    observer.stage_started("checking the engine");
    compiled.error = engine_check->hold(plan, model, precision, *target.gpu);
    plan.verified = true;
  }
  return compiled;
}

}  // namespace convtune
