// `convtune run` on a whole model.
#include <algorithm>

#include "cli/commands.hpp"
#include "cli/compile_command.hpp"
#include "cli/engine_commands.hpp"
#include "cli/model_files.hpp"
#include "cli/terminal.hpp"
#include "engine/engine_memory.hpp"
#include "gpu/devices.hpp"
#include "gpu/owners.hpp"
#include "import/onnx.hpp"
#include "plan/engine_file.hpp"
#include "problem/names.hpp"
#include "reference/interpreter.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

void refuse_layer_flags(const RunCommand& command) {
  const Selection& selection = command.selection;
  const ProblemFlags of_models{.dtype = selection.problem.dtype, .batch = selection.problem.batch};
  if (selection.problem != of_models || selection.workload || selection.layer || command.files.weight ||
      command.files.bias || command.files.residual) {
    throw BadInput("a model has its own shapes and weights. Leave out the flags that describe a single layer.");
  }
}

// Checks all the files before it uses the GPU.
void run_compiled(const RunCommand& command, const ModelInputs& given, const ModelPlan& plan) {
  std::vector<std::pair<std::string, DataType>> input_types;
  input_types.reserve(plan.inputs.size());
  for (const auto& [name, type] : plan.inputs) input_types.emplace_back(name, type.dtype);
  const std::vector<HostTensor> tensors = given.tensors(input_types);
  sizes_of_inputs(ModelShapes(plan), tensors);
  std::vector<std::string> output_names(plan.outputs.size());
  std::ranges::transform(plan.outputs, output_names.begin(), &ModelPlan::Port::name);
  const ModelOutputs results(command.outputs, output_names, given.guard(command.selection, *command.model),
                             command.json);
  results.write(run_on_gpu(plan, tensors, command.device));
}

void run_engine_file(const RunCommand& command) {
  if (command.reference) throw BadInput("--reference computes an ONNX model, and an engine holds only GPU code.");
  const TrialFilter& filter = command.filter;
  if (command.selection.problem != ProblemFlags() || !filter.family.empty() || filter.plain_only || filter.regime) {
    throw BadInput(
        "an engine's types, sizes and kernels are fixed. Leave out --dtype, --batch and flags that choose a kernel.");
  }
  const ModelPlan plan = read_engine_file(*command.model);
  run_compiled(command, ModelInputs(command.inputs), plan);
}

}  // namespace

void RunCommand::run_model() const {
  refuse_layer_flags(*this);
  if (is_engine_file(*model)) return run_engine_file(*this);
  if (reference && selection.problem.dtype.value_or("f32") != "f32")
    throw BadInput("--reference computes in f32. Leave out --dtype.");
  const ModelInputs given(inputs);
  const ImportedModel imported = import_onnx(
      *model,
      {.shapes = given.shapes(), .batch = parse_model_batch(selection.problem.batch), .needs_every_input = true});
  for (const std::string& notice : imported.notices) print_notice(printable(notice));

  const Graph& graph = imported.graph;
  std::vector<std::pair<std::string, DataType>> input_types;
  for (const ValueId input : graph.inputs()) input_types.emplace_back(graph[input].name, graph.dtype(input));
  std::vector<std::string> output_names;
  for (const Graph::Output& output : graph.outputs()) output_names.push_back(output.name);
  const ModelOutputs results(outputs, output_names, given.guard(selection, *model), json);
  const std::vector<HostTensor> tensors = given.tensors(input_types);
  if (reference) return results.write(interpret(graph, tensors));

  const std::optional<std::string>& dtype = selection.problem.dtype;
  CompileOptions options{.dtype = dtype ? std::optional(parse_data_type(*dtype)) : std::nullopt,
                         .tune = !no_tune,
                         .database = selection.database,
                         .sample = {tensors.begin(), tensors.end()}};
  options.search.gpus.indices = {device.value_or(0)};  // which rules out building offline
  // Making a context takes longer than building a small engine, so both steps share one. A tuning worker, though, may
  // need the GPU to itself.
  std::optional<Context> context;
  if (no_tune) context.emplace(choose_gpus(find_gpus(), options.search.gpus).at(0));
  results.write(run_on_gpu(compile_with_progress(graph, std::move(options)).plan, tensors, device));
}

}  // namespace convtune
