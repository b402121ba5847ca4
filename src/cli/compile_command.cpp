// `convtune compile`, and the compiling that `run model.onnx` does first.
#include "cli/compile_command.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "cli/commands.hpp"
#include "cli/engine_commands.hpp"
#include "cli/engine_shapes.hpp"
#include "cli/model_files.hpp"
#include "cli/table.hpp"
#include "cli/terminal.hpp"
#include "import/onnx.hpp"
#include "plan/engine_file.hpp"
#include "problem/names.hpp"
#include "search/workers.hpp"
#include "support/error.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

class CompileReporter : public CompileObserver {
 public:
  ~CompileReporter() override { clear_progress(); }

  void notice(const std::string& text) override { print_notice(printable(text)); }

  void stage_started(const std::string& caption) override {
    exit_on_interrupt();
    show_progress(problems_ > 0 ? 1 : 0, caption);
  }

  void tuning_started(const std::vector<Problem>& problems) override {
    problems_ = problems.size();
    catch_interrupt();  // so that the trials so far are stored
  }

  void problem_started(size_t index) override { show(index, 0); }

  void trial_stored(const Trial& /*trial*/, const SearchProgress& progress) override {
    ++trials_;
    show(progress.problem,
         static_cast<double>(progress.done) / static_cast<double>(std::max<i64>(progress.expected, 1)));
  }

  void problem_finished(size_t /*index*/, const SearchResult& result) override {
    for (const Trial& trial : result.trials) {
      const size_t cause = trial.note.find(kDisturbedNote);
      if (cause == std::string::npos || std::exchange(warned_, true)) continue;
      notice(fmt::format("Warning: trial {} was {}. --retune measures again.", trial.id, trial.note.substr(cause)));
    }
  }

 private:
  void show(size_t problem, double fraction) const {
    show_progress((static_cast<double>(problem) + fraction) / static_cast<double>(problems_),
                  fmt::format("tuning kernel {} of {}, {} trials", problem + 1, problems_, trials_));
  }

  size_t problems_ = 0;
  i64 trials_ = 0;
  bool warned_ = false;
};

// The command that builds the engine again, on whichever GPU is there.
std::string command_text(const CompileCommand& command, const std::string& output) {
  std::string text = "convtune compile " + shell_word(command.model);
  for (const auto& [flag, value] : {std::pair("--shapes", command.shapes),
                                    {"--min-shapes", command.min_shapes},
                                    {"--max-shapes", command.max_shapes},
                                    {"--batch", command.batch},
                                    {"--dtype", command.dtype},
                                    {"--no-tf32", command.no_tf32}}) {
    if (value) text += fmt::format(" {} {}", flag, shell_word(*value));
  }
  for (const std::string& input : command.inputs) text += " --input " + shell_word(input);
  return text + " -o " + shell_word(output);
}

void print_summary(const CompiledModel& compiled, const std::string& output, double seconds) {
  const ModelPlan& plan = compiled.plan;
  std::set<std::string> nodes;
  double tuned_ms = 0;
  size_t untimed = 0;
  for (const ModelPlan::Step& step : plan.steps) {
    nodes.insert(step.nodes.begin(), step.nodes.end());
    const std::optional<double>& latency_ms = plan.kernels[step.kernel].latency_ms;
    tuned_ms += latency_ms.value_or(0);
    untimed += latency_ms ? 0 : 1;
  }
  i64 weight_bytes = 0;
  for (const ModelPlan::Weight& weight : plan.weights) weight_bytes += std::ssize(weight.tensor.bytes);
  const auto megabytes = [](i64 bytes) { return fmt::format("{:.1f} MB", static_cast<double>(bytes) / 1e6); };
  fmt::print("Wrote {} in {:.1f} s, for {}, in {}.\n", printable(output), seconds, plan.gpu, to_string(plan.dtype));
  if (plan.varies()) {
    const auto picking = [](const std::vector<ModelPlan::Step>& steps) {
      return std::ranges::count_if(steps, [](const ModelPlan::Step& step) { return !step.choices.empty(); });
    };
    auto picks = picking(plan.steps);
    for (const ModelPlan::Profile& profile : plan.varying.profiles) picks += picking(profile.steps);
    fmt::print("  sizes    {} to {}, in {} profiles; steps that pick their kernel by size: {}\n",
               printable(shapes_flag(plan, &ModelPlan::Range::least)),
               printable(shapes_flag(plan, &ModelPlan::Range::most)), 1 + plan.varying.profiles.size(), picks);
  }
  fmt::print("  kernels  {} for {} nodes, {} distinct; {}\n", plan.steps.size(), nodes.size(), distinct_kernels(plan),
             untimed > 0 ? fmt::format("{} not timed", untimed)
                         : fmt::format("{} us when each is timed alone", microseconds(tuned_ms)));
  fmt::print("  memory   {} of weights; {} of workspace, of which at most {} is in use at once\n",
             megabytes(weight_bytes), megabytes(plan.workspace_bytes), megabytes(compiled.most_live_bytes));
  fmt::print("  check    {}\n",
             compiled.error ? fmt::format("passed: {:.2g}% from the unfused model in f32", 100 * *compiled.error)
                            : "none: the engine is unverified");
}

}  // namespace

CompiledModel compile_with_progress(const Graph& graph, CompileOptions options) {
  options.search.executable = own_executable();
  options.search.cache = CubinCache::of_user();
  options.search.interrupted = was_interrupted;
  CompileReporter reporter;
  return compile_model(graph, options, reporter);
}

void CompileCommand::run() const {
  const Clock::time_point began = Clock::now();
  exit_on_interrupt();
  const std::string path =
      output.value_or(std::filesystem::path(model).filename().replace_extension(".engine").string());
  if (path == kStandardOutput) throw BadInput("an engine cannot be printed. Give -o a path.");
  if (is_engine_file(model)) throw BadInput(fmt::format("'{}' is an engine already. Give an ONNX model.", model));
  const ModelInputs given(inputs);
  Selection selection;
  selection.database = database;
  Outputs guard = given.guard(selection, model);
  if (output || is_engine_file(path)) guard.mark_as_named(path);
  check_array_output(guard, path, json);

  const ImportedModel imported =
      import_onnx(model, {.shapes = shapes ? parse_input_shapes(*shapes) : given.shapes(),
                          .min_shapes = min_shapes ? parse_input_shapes(*min_shapes) : InputShapes(),
                          .max_shapes = max_shapes ? parse_input_shapes(*max_shapes) : InputShapes(),
                          .batch = parse_model_batch(batch)});
  for (const std::string& notice : imported.notices) print_notice(printable(notice));

  CompileOptions compile_options{.dtype = dtype ? std::optional(parse_data_type(*dtype)) : std::nullopt,
                                 .tune = !no_tune,
                                 .database = database,
                                 .search = options,
                                 .sample = given.sample_for(imported.graph)};
  for (const std::string& kind : words(no_tf32.value_or(""), ",")) {
    if (kind != "conv" && kind != "gemm")
      throw BadInput(fmt::format("--no-tf32 takes conv, gemm or both, not '{}'.", kind));
    (kind == "conv" ? compile_options.exact_convolutions : compile_options.exact_matmuls) = true;
  }
  compile_options.search.offline = space.offline;
  compile_options.search.target = space.target_or_default();
  compile_options.search.arch = space.arch_number();
  CompiledModel compiled = compile_with_progress(imported.graph, std::move(compile_options));
  compiled.plan.command = command_text(*this, path);
  guard.write(path, engine_file_bytes(compiled.plan));
  json ? print_engine_json(compiled.plan) : print_summary(compiled, path, Seconds(Clock::now() - began).count());
}

}  // namespace convtune
