// Every command's flags and help. Only this file and usage.cpp compile CLI11, which is slow.
#include "cli/command_line.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <limits>

#include "cli/batches.hpp"
#include "cli/commands.hpp"
#include "cli/flags.hpp"
#include "cli/usage.hpp"
#include "codegen/compiler.hpp"
#include "gpu/driver_version.hpp"
#include "import/workload.hpp"
#include "search/strategy.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

constexpr i64 kLargestCount = std::numeric_limits<int>::max();
constexpr const char* kPlainHelp = "Only kernels that launch as kernel<<<grid, block>>>(...), with no other set-up";

double parse_seconds(const std::string& text) {
  constexpr double kLongest = 1e9;
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  if (*end == '\0' && seconds > 0 && seconds <= kLongest) return seconds;
  throw BadInput(fmt::format("--time-limit '{}' is not a positive number of seconds.", text));
}

void add_problem(Flags& flags, ProblemFlags& problem) {
  flags.start_group("Problem");
  flags.text("--shape", "N,C,H,W,F,K,S,P", problem.shape,
             "Batch, channels, height, width, filters, filter size, stride, padding; K, S and P may be HxW");
  flags.text("--shape1d", "N,C,L,F,K,S,P", problem.shape1d, "A 1D convolution");
  flags.text("--shape3d", "N,C,D,H,W,F,K,S,P", problem.shape3d, "A 3D convolution; K, S and P may be DxHxW");
  flags.text("--batch", "N", problem.batch, "Replaces the batch: N of a convolution, M of a GEMM, or an ONNX model's");
  flags.text("--op", "OP", problem.op,
             "fprop (default); dgrad or wgrad, of the layer that the shape gives; transposed");
  flags.text("--dilation", "D", problem.dilation, "One number, or one for each axis (default 1)");
  flags.text("--groups", "G", problem.groups, "Groups of channels (default 1)");
  flags.text("--pads", "T,L,B,R", problem.pads, "Replaces P: the padding before each axis, then after each; or 'same'");
  flags.text("--output-pad", "N", problem.output_pad, "Elements added at the end of a transposed convolution's output");
  flags.text("--layout", "LAYOUT", problem.layout, "nhwc (default) or nchw");
  flags.text("--gemm", "M,N,K", problem.gemm, "The row-major product C[M,N] = A[M,K] B[K,N]");
  flags.flag("--trans-a", problem.trans_a, "A is stored [K,M]");
  flags.flag("--trans-b", problem.trans_b, "B is stored [N,K]");
  flags.text("--gemm-batch", "N", problem.gemm_batch, "How many products are stacked (default 1)");
  flags.text("--alpha", "X", problem.alpha, "The factor of AB (default 1)");
  flags.text("--beta", "X", problem.beta, "The factor of C, which is passed as the residual (default 0)");
  flags.text("--weight-dtype", "TYPE", problem.weight_dtype, "B is packed as s4, u4 or s2");
  flags.text("--group-size", "N", problem.group_size, "Packed weights along K that share a scale (default 128)");
  flags.text("--map", "EXPRESSION", problem.map,
             "An elementwise problem over inputs that broadcast, such as 'a * sigmoid(b) + 1'");
  flags.text("--reduce", "KIND", problem.reduce,
             "sum, mean, max or min: of the --map expression, or of the only input");
  flags.text("--axes", "LIST", problem.axes, "The axes to reduce over; -1 is the last (default: all)");
  flags.text("--shapes", "NAME=SHAPE,...", problem.shapes,
             "The inputs of a map or a reduction, as in a=8x64,b=64; or an ONNX model's inputs with dynamic axes");
  flags.text("--dtype", "TYPE", problem.dtype, "The operands' type: f16 (default), bf16, tf32, f32, e4m3, e5m2 or s8");
  flags.text("--out-dtype", "TYPE", problem.out_dtype,
             "The type of the output, bias and residual (default: the operands'; f16 for 8-bit floats)");
  flags.text("--accumulate", "TYPE", problem.accumulate, "f16 lets f16 products be summed in f16 (default f32)");
  flags.text("--epilogue", "LIST", problem.epilogue,
             "scale, bias, residual, and one of relu, relu6, leaky_relu:A, silu, gelu, gelu_tanh, hardswish, sigmoid; "
             "or none (default bias,relu for fprop and transposed, otherwise none)");
}

std::string workload_help() {
  return fmt::format("CSV, JSON, MIOpenDriver commands, an ONNX model, or one of {}; problem flags override it",
                     fmt::join(built_in_workloads(), ", "));
}

bool may_name_workload(const std::string& word) {
  std::error_code absent;
  return word.find_first_of("./") != std::string::npos || std::filesystem::exists(word, absent) ||
         std::ranges::count(built_in_workloads(), word) > 0;
}

void add_selection(Flags& flags, Selection& selection) {
  flags.text("--db", "FILE", selection.database, fmt::format("The database (default {})", selection.database));
  add_problem(flags, selection.problem);
  flags.text("--workload", "FILE", selection.workload, workload_help());
  flags.text("--layer", "NAME", selection.layer, "Only the layer of this name; with a shape, the name to give it");
}

// `regime` is called only when a flag is given.
void add_regime(Flags& flags, const std::function<Regime&()>& regime, const std::string& purpose) {
  flags.read(
      "--cache", "STATE", [regime](const std::string& name) { regime().cache = parse_cache_state(name); },
      purpose + " with L2 cold (default) or warm");
  flags.read(
      "--data", "KIND", [regime](const std::string& name) { regime().data = parse_timing_data(name); },
      purpose + " on normal (default), uniform or ones");
}

void add_stored(Flags& flags, Selection& selection, TrialFilter& filter) {
  add_selection(flags, selection);
  flags.start_group("Choosing among stored trials");
  flags.text("--family", "NAME", filter.family, "Only this kernel family");
  flags.flag("--plain", filter.plain_only, kPlainHelp);
  add_regime(
      flags, [&filter]() -> Regime& { return filter.regime ? *filter.regime : filter.regime.emplace(); },
      "Only trials timed");
}

void add_batches(Flags& flags, Selection& selection, const char* help) {
  flags.read(
      "--batches", "LIST", [&selection](const std::string& list) { selection.batches = parse_batches(list); }, help);
  flags.exclude("--batches", "--plain");
}

void add_range(Flags& flags, Selection& selection) {
  flags.start_group("A range of sizes");
  flags.text(
      "--min-shapes", "NAME=SHAPE,...", selection.min_shapes,
      "The smallest tensors that the kernels must take: x=NxCxHxW and w=FxCxKxK, a=MxK and b=KxN, or a map's inputs");
  flags.text("--max-shapes", "NAME=SHAPE,...", selection.max_shapes, "The largest");
  for (const char* end : {"--min-shapes", "--max-shapes"}) {
    flags.exclude(end, "--batches");
    flags.exclude(end, "--plain");
  }
}

void add_target(Flags& flags, Selection& selection) {
  flags.text("--target", "GPU", selection.target, "Only this GPU, by its name or whole words of it, such as h100");
}

void add_device(Flags& flags, std::optional<int>& device) {
  const auto take = [&device](const std::string& given) { device = parse_one_gpu(given); };
  flags.read("--device", "N", take, "The GPU's index in `convtune devices` (default 0)");
}

void add_device(Flags& flags, GpuList& gpus) {
  flags.read(
      "--device", "N,...|all", [&gpus](const std::string& given) { gpus = parse_gpu_list(given); },
      "The GPU's index in `convtune devices` (default 0), or several GPUs of one model, which share the work");
}

template <class OneOrSeveral>
void add_gpu(Flags& flags, SpaceFlags& space, OneOrSeveral& device) {
  flags.start_group("GPU");
  add_device(flags, device);
  flags.flag("--offline", space.offline, "Use no GPU, even if there is one: predict, and measure nothing");
  flags.text("--target", "GPU", space.target,
             fmt::format("The GPU to rank for offline: {} (default {})", fmt::join(target_names(), ", "),
                         space.target_or_default()));
  flags.text("--arch", "sm_NN", space.arch, "Write kernels for an older architecture than the GPU's");
  flags.exclude("--offline", "--device");
}

template <class OneOrSeveral>
void add_space(Flags& flags, SpaceFlags& space, OneOrSeveral& device) {
  flags.start_group("Search space");
  flags.read(
      "--family", "LIST", [&space](const std::string& list) { space.families = split(list, ','); },
      fmt::format("Only these kernel families: {}", fmt::join(family_names(), ", ")));
  flags.flag("--plain", space.plain, kPlainHelp);
  flags.text("--config", "NAME=VALUE,...", space.config,
             "Pin parameters, as `convtune space` and `convtune best` print them");
  flags.text("--space", "FILE", space.space_file, "Your own values for parameters, in NNI's search_space.json format");
  flags.flag("--no-dependent-launch", space.no_dependent_launch,
             "Never let a kernel start before the previous one ends");
  add_gpu(flags, space, device);
}

void add_idle_processes(Flags& flags, SearchOptions& options) {
  flags.number(
      "--idle-processes", options.idle_processes, 0, kMostJobs,
      "Do not warn about this many other processes that hold the GPU but are idle, such as notebooks (default 0)");
}

void add_effort(Flags& flags, SearchOptions& options) {
  flags.text("--strategy", "NAME", options.strategy,
             fmt::format("{} (default {})", fmt::join(strategy_names(), ", "), options.strategy));
  flags.number("--trials", options.trials, 1, kLargestCount, "The most trials, for the whole command");
  flags.read(
      "--time-limit", "SECONDS", [&options](const std::string& text) { options.time_limit_s = parse_seconds(text); },
      "The most time for tuning all problems; each still gets a winner");
  flags.flag("--no-shipped", options.no_shipped, "Ignore the tuned configurations that convtune comes with");
  flags.number("--jobs", options.jobs, 1, kMostJobs, "Compiler processes (default: one for each core)");
  flags.number("--seed", options.seed, 0, kLargestCount,
               "Seeds the test data, and the strategies random and evolution (default 0)");
}

void add_tuning(Flags& flags, SearchCommand& command) {
  add_space(flags, command.space, command.options.gpus);
  flags.start_group("Problem");
  add_batches(flags, command.selection,
              "Tune at each of these batches (a GEMM's M), with kernels that also take any smaller one");
  SearchOptions& options = command.options;
  flags.start_group("Timing");
  add_regime(
      flags, [&options]() -> Regime& { return options.regime; }, "Time");
  add_idle_processes(flags, options);
  flags.start_group("Effort");
  flags.number("--topk", options.topk, 1, kLargestCount,
               fmt::format("How many of the best predictions to start from (default {}; offline, {})", kMeasuringTopk,
                           kOfflineTopk));
  flags.text("--from", "FILE", command.from,
             "Try the best configurations of this database first, which may be NNI's. If no problem is given, "
             "search each of its problems");
  add_effort(flags, options);
}

void add_command(CLI::App& app, CompileCommand& command) {
  Flags flags(app, "compile", "Fuse, tune and check an ONNX model, and write one engine file",
              "model.onnx --dtype f16 -o model.engine", command);
  flags.text("model", "FILE", command.model, "The ONNX model")->required();
  flags.text("-o,--output", "FILE", command.output,
             "The engine (default: the model's name with .engine, in this folder)");
  flags.text("--shapes", "NAME=SHAPE,...", command.shapes,
             "The sizes of inputs with dynamic axes, as in x=1x3x224x224,mask=1x224");
  flags.text("--min-shapes", "NAME=SHAPE,...", command.min_shapes,
             "The smallest sizes that the engine must take (default: --shapes)");
  flags.text("--max-shapes", "NAME=SHAPE,...", command.max_shapes,
             "The largest sizes that the engine must take (default: --shapes)");
  flags.text("--batch", "N", command.batch, "Sets a dynamic batch (default 1), or replaces a fixed one");
  flags.text("--dtype", "TYPE", command.dtype,
             "The type of the tensors between kernels: f16, bf16, tf32 or f32 (default: the model's own, with tf32 "
             "products for f32)");
  flags.text("--no-tf32", "KINDS", command.no_tf32, "Multiply f32 exactly in these products: conv, gemm, or conv,gemm");
  flags.texts("--input", "FILE", command.inputs,
              "A .npy sample to check on, in place of random data; NAME=FILE if there are several inputs");
  flags.text("--db", "FILE", command.database, fmt::format("The database of trials (default {})", command.database));
  add_gpu(flags, command.space, command.options.gpus);
  add_idle_processes(flags, command.options);
  flags.start_group("Effort");
  flags.flag("--no-tune", command.no_tune, "Take stored winners and checked guesses, and time nothing");
  flags.flag("--retune", command.options.retune, "Measure again what the database already holds");
  flags.number("--topk", command.options.topk, 1, kLargestCount,
               "How many of each kernel's best predictions to start from (default: up to 8, by its share of the time)");
  add_effort(flags, command.options);
  flags.exclude("--no-tune", "--retune");
}

void add_command(CLI::App& app, RefitCommand& command) {
  Flags flags(app, "refit", "Give an engine the weights of another export of its model",
              "model.engine --weights other.onnx -o other.engine", command);
  flags.text("engine", "FILE", command.engine, "The engine")->required();
  flags.text("--weights", "FILE", command.weights, "The same network with other weights, as an ONNX model")->required();
  flags.text("-o,--output", "FILE", command.output, "The new engine")->required();
}

void add_command(CLI::App& app, SearchCommand& command) {
  Flags flags(app, "search", "Tune, and store every trial", "--shape 128,3,224,224,64,7,2,3", command);
  flags.positional("file", command.selection.workload, may_name_workload, "The same as --workload FILE");
  add_selection(flags, command.selection);
  flags.exclude("file", "--workload");
  flags.read(
      "--shard", "I/N", [&command](const std::string& text) { command.shard = parse_shard(text); },
      "Only part I, from 0, of N fixed and balanced parts of the workload");
  add_tuning(flags, command);
  flags.flag("--retune", command.options.retune, "Measure again what the database already holds");
  add_range(flags, command.selection);
}

void add_command(CLI::App& app, SubmitCommand& command) {
  Flags flags(app, "submit", "Tune a workload through Slurm; options after -- go to sbatch",
              "--workload layers.csv --shards 4 -- --partition=gpu --gres=gpu:1", command);
  flags
      .number("--shards", command.shards, 1, kMostShards,
              "Jobs in the array; budgets apply to each. Submitting again resubmits only those that failed")
      ->required();
  flags.number("--at-once", command.at_once, 1, kMostShards, "The most shards that run at a time");
  flags.text("--merge-options", "OPTIONS", command.merge_options,
             "sbatch's options for the merge job, in one argument (default: the array's, without GPUs)");
  flags.flag("--dry-run", command.dry_run, "Print the scripts and sbatch commands; write and submit nothing");
  add_selection(flags, command.search.selection);
  flags.copy_to(command.search_flags);
  add_tuning(flags, command.search);
}

// Takes what follows `submit ... --` away from CLI11, which would read a constraint such as [a|b] as a list.
std::vector<std::string> take_sbatch_options(int& argc, const char* const* argv) {
  if (argc < 2 || std::string_view(argv[1]) != "submit") return {};
  const char* const* const end = argv + argc;
  const char* const* const mark = std::find(argv, end, std::string_view("--"));
  argc = static_cast<int>(mark - argv);
  return {mark == end ? end : mark + 1, end};
}

void add_command(CLI::App& app, BestCommand& command) {
  Flags flags(app, "best", "Show the fastest trial for each problem and GPU", "--db nni.sqlite", command);
  add_stored(flags, command.selection, command.filter);
  add_target(flags, command.selection);
}

void add_command(CLI::App& app, ExportCommand& command) {
  Flags flags(app, "export", "Write a winner's code, or an engine's", "--format cuda --name stem -o stem.cu", command);
  flags.text("engine", "FILE", command.engine, "An engine, to write as --format library");
  flags.text("-o,--output", "PATH", command.output,
             "The file (default info.json, or named after the kernel), or - for stdout; with --all or for a library, "
             "the folder");
  flags.text("--format", "FORMAT", command.format,
             "info (default): info.json; cuda: a .cu file and its .h; profiler: a program that checks and times it; "
             "nnfusion: a group of tuned.json; library: a CMake project of every layer and GPU; registry: every "
             "winner, as JSON; nni: one problem's trials, in NNI's tables");
  flags.text("--name", "NAME", command.name,
             "What to call the kernel; with --all or for a library, the start of each name");
  flags.flag("--all", command.all, "Write a folder for every layer");
  add_stored(flags, command.selection, command.filter);
  add_target(flags, command.selection);
  flags.flag("--extended", command.extended, "Let info.json hold the fastest kernel, even if it needs a launcher");
  flags.text("--trial", "ID", command.trial, "This trial, in place of the winner");
  add_batches(flags, command.selection,
              "The tuned batches that NAME_dynamic chooses among (default: all that search --batches stored)");
  flags.exclude("--trial", "--batches");
  flags.exclude("--extended", "--plain");
  flags.exclude("--trial", "--all");
  flags.exclude("--trial", "--family");
  flags.exclude("--trial", "--cache");
  flags.exclude("--trial", "--data");
  add_range(flags, command.selection);
  flags.allow_only("engine", {"--output", "--format", "--name"});
}

void add_command(CLI::App& app, ReportCommand& command) {
  Flags flags(app, "report", "Write a web page about an engine, or about stored trials", "model.engine -o report.html",
              command);
  flags.text("engine", "FILE", command.engine, "An engine, to draw in place of the database's trials");
  flags.text("-o,--output", "FILE", command.output, "The page (default report.html), or - for stdout");
  add_stored(flags, command.selection, command.filter);
  add_target(flags, command.selection);
  flags.allow_only("engine", {"--output"});
}

void add_command(CLI::App& app, MergeCommand& command) {
  Flags flags(app, "merge", "Join databases and registries", "h100.sqlite a100.json --db all.sqlite", command);
  flags.files("sources", command.sources, "Databases and registries, which are only read");
  flags.text("--db", "FILE", command.database,
             fmt::format("The database to add to, or to make (default {})", command.database));
}

void add_command(CLI::App& app, RunCommand& command) {
  Flags flags(app, "run", "Run an engine, an ONNX model or a layer's best kernel on .npy files",
              "--shape 1,3,224,224,64,7,2,3 --input x.npy --weight w.npy --bias b.npy -o y.npy", command);
  TensorFiles& files = command.files;
  flags.text("model", "FILE", command.model, "An engine or an ONNX model, in place of a single layer");
  flags.flag("--reference", command.reference, "Compute the model as it was imported, on the CPU, in at least f32");
  flags.flag("--no-tune", command.no_tune,
             "For an ONNX model, take stored winners and checked guesses, and time nothing");
  flags.texts(
      "--input", "FILE", command.inputs,
      "The first operand: x; dy for dgrad; A for a GEMM. For a model or a map with several inputs, NAME=FILE for each");
  flags.text("--weight", "FILE", files.weight, "The second operand: w; dy for wgrad; B for a GEMM");
  flags.text("--bias", "FILE", files.bias, "The biases; with scale in the epilogue, the scales and then any biases");
  flags.text("--residual", "FILE", files.residual, "What the epilogue adds; C for a GEMM with --beta");
  flags.texts("-o,--output", "FILE", command.outputs,
              fmt::format("The result (default {}), or - for stdout. For a model with several outputs, NAME=FILE for "
                          "each that is wanted",
                          kDefaultArrayFile));
  add_device(flags, command.device);
  add_stored(flags, command.selection, command.filter);
}

void add_command(CLI::App& app, InspectCommand& command) {
  Flags flags(app, "inspect", "Show an engine's inputs, outputs, memory and kernels", "model.engine", command);
  flags.text("engine", "FILE", command.engine, "The engine")->required();
  flags.text("--shapes", "NAME=SHAPE,...", command.shapes,
             "Show what runs at these sizes, if the engine takes a range");
}

void add_command(CLI::App& app, BenchCommand& command) {
  Flags flags(app, "bench", "Time an engine, or winners beside cuDNN or cuBLASLt", "--workload layers.csv", command);
  flags.text("engine", "FILE", command.engine, "An engine, to time as a whole and step by step");
  add_device(flags, command.device);
  flags.text("--cudnn", "PATH", command.peers.cudnn, "libcudnn.so.9 or its folder, if it is not found");
  flags.text("--cublaslt", "PATH", command.peers.cublas, "libcublasLt or its folder, if it is not found");
  add_stored(flags, command.selection, command.filter);
  flags.allow_only("engine", {"--device", "--shapes"});
}

void add_command(CLI::App& app, SpaceCommand& command) {
  Flags flags(app, "space", "List valid configurations in predicted order, and count the rejected",
              "--shape 128,64,56,56,64,3,1,1 --target a100", command);
  flags.flag("--explain", command.explain, "Show the parts of each predicted time");
  add_problem(flags, command.problem);
  add_space(flags, command.space, command.space.device);
  flags.exclude("--target", "--device");
}

void add_command(CLI::App& app, TrialsCommand& command) {
  Flags flags(app, "trials", "List stored trials", "--csv > trials.csv", command);
  flags.flag("--csv", command.csv, "Print every field as CSV, with times in milliseconds");
  add_stored(flags, command.selection, command.filter);
  add_target(flags, command.selection);
  flags.exclude("--csv", "--json");
}

void add_command(CLI::App& app, WorkloadCommand& command) {
  Flags flags(app, "workload", "Print the problems that a workload holds, and what was left out",
              "model.onnx --batch 32", command);
  flags.text("file,--workload", "FILE", command.file, workload_help());
  add_problem(flags, command.problem);
  flags.hide({"--shape", "--shape1d", "--shape3d", "--gemm", "--map", "--reduce"});  // the file states the problems
}

void add_command(CLI::App& app, DevicesCommand& command) {
  const Flags flags(app, "devices", "List GPUs and offline targets, and what each can run", "--json", command);
}

}  // namespace

void run_command_line(int argc, const char* const* argv) {
  CLI::App app("Compiles neural networks and single layers into tuned, checked CUDA kernels.", "convtune");
  app.formatter(std::make_shared<HelpFormatter>());
  app.set_version_flag("--version", [] {
    return fmt::format("convtune {} ({}, {})", CONVTUNE_VERSION, compiler_version(), describe_installed_driver());
  });
  app.footer(
      "Example:\n  convtune compile model.onnx --dtype f16 -o model.engine\n  convtune search --shape "
      "128,3,224,224,64,7,2,3");
  app.require_subcommand(0, 1);
  std::tuple<CompileCommand, RefitCommand, SearchCommand, BestCommand, ExportCommand, ReportCommand, MergeCommand,
             SubmitCommand, RunCommand, BenchCommand, InspectCommand, WorkloadCommand, SpaceCommand, TrialsCommand,
             DevicesCommand>
      commands;
  std::apply([&](auto&... command) { (add_command(app, command), ...); }, commands);
  std::get<SubmitCommand>(commands).sbatch_options = take_sbatch_options(argc, argv);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {  // for help, or the version
    app.exit(request);
    return;
  } catch (const CLI::ParseError& error) {
    throw BadInput(explain_mistake(app, error));
  }
  if (app.get_subcommands().empty()) throw BadInput("no command is given. `convtune --help` lists them.");
}

}  // namespace convtune
