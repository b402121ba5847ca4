#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/model_files.hpp"
#include "cli/table.hpp"
#include "cli/terminal.hpp"
#include "compile/selection.hpp"
#include "export/formats.hpp"
#include "export/outputs.hpp"
#include "gpu/devices.hpp"
#include "gpu/loaded_program.hpp"
#include "import/npy_header.hpp"
#include "problem/tensors.hpp"
#include "profiler/measurement.hpp"
#include "runtime/runnable.hpp"
#include "search/candidates.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> single_value(std::string_view flag, const std::vector<std::string>& values) {
  if (values.size() > 1) throw BadInput(fmt::format("{} is given more than once. Keep one.", flag));
  return values.empty() ? std::nullopt : std::optional(values.front());
}

Problem only_problem(const Selection& selection, const std::optional<Database>& database) {
  std::vector<Problem> problems;
  for (const Layer& layer : stated_layers(selection)) problems.push_back(layer.problem);
  if (problems.empty() && selection.layer && database) {
    for (const Subject& subject : select_subjects(*database, selection)) problems.push_back(subject.problem);
  }
  if (problems.empty()) throw no_problem_error();
  if (std::any_of(problems.begin(), problems.end(), [&](const Problem& each) { return each != problems.front(); })) {
    throw BadInput("several problems fit, and `run` takes one. Choose it with --layer, or state it with flags.");
  }
  return problems.front();
}

// A map or a reduction without --shapes takes those of its files.
Selection with_shapes_of_files(const RunCommand& command) {
  Selection selection = command.selection;
  ProblemFlags& flags = selection.problem;
  if (flags.shapes || (!flags.map && !flags.reduce) || command.inputs.empty()) return selection;
  std::vector<std::string> entries;
  for (const auto& [name, shape] : ModelInputs(command.inputs).shapes()) {
    entries.push_back(fmt::format("{}={}", name, fmt::join(shape.empty() ? Shape{1} : shape, "x")));
  }
  flags.shapes = fmt::to_string(fmt::join(entries, ","));
  return selection;
}

Inputs read_product_inputs(const RunCommand& command, const ProductProblem& problem, const std::string& output) {
  TensorFiles files = command.files;
  files.input = single_value("--input", command.inputs);
  check_array_output(outputs_for(command.selection, output, {files.input, files.weight, files.bias, files.residual}),
                     output, command.json);
  return read_inputs(problem, files);
}

Inputs read_loop_inputs(const RunCommand& command, const LoopStatement& statement, const std::string& output) {
  if (command.files.weight || command.files.bias || command.files.residual) {
    throw BadInput("a map or a reduction has no --weight, --bias or --residual. Give each file as --input NAME=FILE.");
  }
  const ModelInputs files(command.inputs, "problem");
  check_array_output(outputs_for(command.selection, output, files.paths()), output, command.json);
  std::vector<std::pair<std::string, DataType>> wanted;
  wanted.reserve(statement.inputs.size());
  for (const LoopStatement::Input& input : statement.inputs) wanted.emplace_back(input.name, statement.dtype);
  Inputs inputs;
  for (HostTensor& tensor : files.tensors(wanted)) {
    const auto& [name, shape] = statement.inputs.at(inputs.size());
    if (shape != (tensor.shape.empty() ? Shape{1} : tensor.shape)) {
      throw BadInput(fmt::format("the file of the input '{}' has shape {}, but must have {}.", name,
                                 shape_text(tensor.shape), shape_text(shape)));
    }
    inputs.emplace(tensor_buffer(inputs.size()), std::move(tensor));
  }
  return inputs;
}

// Also checks that the output would replace none of their files.
Inputs read_operands(const RunCommand& command, const Problem& problem, const std::string& output) {
  if (is_dense_product(problem)) return read_product_inputs(command, problem.product(), output);
  const auto* loops = problem.as<LoopProblem>();
  if (loops != nullptr && loops->statement) return read_loop_inputs(command, *loops->statement, output);
  throw BadInput(
      fmt::format("`run` takes a dense convolution or GEMM, --map or --reduce, not {}.\nRun its model, or use `export "
                  "--format cuda`.",
                  to_flags(problem)));
}

// As the C API selects.
Selected select_for_run(const RunCommand& command, bool has_database, const Problem& problem, const IndexedGpu& gpu) {
  std::optional<Results> results;
  if (has_database) results.emplace(command.selection.database);
  return select_kernel(results ? &*results : nullptr, problem, gpu.device, first_use_check(problem, gpu), {},
                       command.filter);
}

ChosenKernel chosen_kernel(const Selected& selected, const std::optional<Database>& database) {
  const Config parameters = parse_config(selected.choice.params);
  return {parameters.word(kFamilyParameter), without_family(parameters), selected.program,
          database ? database->trial(selected.choice.trial) : std::nullopt};
}

std::string origin(const Choice& choice, const std::string& database) {
  if (choice.guess) {
    return fmt::format("{} ({}). It passed a check against the reference, but '{}' has no time for it", choice.origin,
                       choice.params, database);
  }
  return fmt::format("the winner in '{}', {} ({}), {}", database, choice.origin, choice.params,
                     time_or_caveat(choice.latency_ms));
}

HostTensor compute(const TensorInfo& output, const Executable& executable, const Inputs& inputs) {
  const Stream stream;
  const LoadedProgram program(executable.image, executable.plan);
  std::vector<DeviceMemory> memory;
  Buffers buffers{};
  const auto allocate = [&](Buffer buffer, i64 bytes) {
    const Region region = memory.emplace_back(bytes).region();
    buffers.at(static_cast<size_t>(buffer)) = region.address;
    return region;
  };
  for (const auto& [buffer, tensor] : inputs) {
    stream.upload(tensor.bytes.data(), allocate(buffer, static_cast<i64>(tensor.bytes.size())));
  }
  if (program.workspace_bytes() > 0) allocate(Buffer::workspace, program.workspace_bytes());
  const Region out = allocate(buffer_named(output.argument), output.span_bytes());
  stream.fill(out, 0xFF);  // NaN, so that a value that the kernel fails to write shows
  program.launch(buffers, stream.get());
  if (const std::optional<std::string> fault = stream.fault()) throw Error("the kernel failed: " + *fault);
  HostTensor result{output.shape, output.dtype, std::string(out.bytes, '\0')};
  stream.download(out, result.bytes.data());
  return result;
}

}  // namespace

void RunCommand::run() const {
  if (model) return run_model();
  if (reference)
    throw BadInput("--reference runs a whole model. Give one, as in `convtune run model.onnx --reference`.");
  check_filter(filter);
  const std::string output = single_value("--output", outputs).value_or(kDefaultArrayFile);
  const Outputs guard = outputs_for(selection, output);
  check_array_output(guard, output, json);
  std::optional<Database> database;
  if (std::error_code absent; fs::exists(selection.database, absent)) {
    database.emplace(selection.database, Database::Access::read);
  }
  const Problem problem = only_problem(with_shapes_of_files(*this), database);
  const Inputs tensors = read_operands(*this, problem, output);

  const Gpus gpus = find_gpus();
  const Device& gpu = choose_gpu(gpus, device);
  require_fit(problem, gpu);
  const Context context(device.value_or(0));
  const Selected selected = select_for_run(*this, database.has_value(), problem, {device.value_or(0), gpu});
  print_notice(printable(fmt::format("Running {}.", origin(selected.choice, selection.database))));

  const HostTensor result =
      compute(tensors_of(problem).back(), {selected.compilation.image, selected.program.plan}, tensors);
  guard.write(output, npy_bytes(result));
  print_notice(printable(fmt::format("Wrote {}, of shape {}.", output, shape_text(result.shape))));
  if (json) print_json(RunReport{output, problem, gpu.name, chosen_kernel(selected, database)});
}

}  // namespace convtune
