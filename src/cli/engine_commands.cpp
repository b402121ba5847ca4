#include "cli/engine_commands.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "cli/engine_shapes.hpp"
#include "cli/table.hpp"
#include "cli/terminal.hpp"
#include "engine/engine_memory.hpp"
#include "engine/timing.hpp"
#include "export/library.hpp"
#include "export/model_library.hpp"
#include "export/outputs.hpp"
#include "gpu/devices.hpp"
#include "gpu/turns.hpp"
#include "gpu/watch.hpp"
#include "plan/engine_file.hpp"
#include "plan/weight_layout.hpp"
#include "support/draft_folder.hpp"
#include "support/json_writing.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// An engine on the GPU of --device, whose context is current.
class EngineOnGpu {
 public:
  EngineOnGpu(const ModelPlan& plan, std::optional<int> device)
      : gpu_name(choose_gpu(find_gpus(), device).name), context_(device.value_or(0)), engine_(plan) {
    for (const std::string& line : words(engine_.warning(), "\n")) print_notice(printable(line));
    if (!plan.verified) print_notice("This engine is unverified: it was never checked on a GPU.");
  }

  const Engine& engine() const { return engine_; }

  const std::string gpu_name;

 private:
  Context context_;
  Engine engine_;
};

std::string memory_text(i64 bytes) {
  const auto exact = static_cast<double>(bytes);
  if (bytes < 1 << 10) return fmt::format("{} bytes", bytes);
  return bytes < 1 << 20 ? fmt::format("{:.1f} KiB", exact / (1 << 10)) : fmt::format("{:.1f} MiB", exact / (1 << 20));
}

std::string nodes_cell(const ModelPlan::Step& step) { return fmt::format("{}", fmt::join(step.nodes, ", ")); }

// An input or an output, with its types at both ends of the range.
struct RangedPort {
  ModelPlan::Port port;
  TensorType least, most;
};

std::vector<RangedPort> ranged_ports(const ModelPlan& plan, Binding::Area area) {
  const ModelShapes shapes(plan);
  const bool is_input = area == Binding::Area::input;
  std::vector<RangedPort> ports;
  for (const ModelPlan::Port& port : is_input ? plan.inputs : plan.outputs) {
    const auto type_at = [&](i64 ModelPlan::Range::*which) {
      const RunSizes sizes = sizes_at(shapes.ranges(), which);
      return is_input ? shapes.input_at(ports.size(), sizes) : shapes.output_at(ports.size(), sizes);
    };
    ports.push_back({port, type_at(&ModelPlan::Range::least), type_at(&ModelPlan::Range::most)});
  }
  return ports;
}

Json ports_json(const ModelPlan& plan, Binding::Area area) {
  Json list = Json::array();
  for (const auto& [port, least, most] : ranged_ports(plan, area)) {
    list.push_back({{"name", port.name}, {"dtype", to_string(port.type.dtype)}, {"shape", port.type.shape}});
    if (plan.varies()) list.back().update({{"min_shape", least.shape}, {"max_shape", most.shape}});
  }
  return list;
}

void print_ports(const ModelPlan& plan, Binding::Area area, std::string_view caption) {
  for (const auto& [port, least, most] : ranged_ports(plan, area)) {
    fmt::print(
        "{} {}: {}{}\n", caption, printable(port.name), to_string(port.type),
        least == most ? "" : fmt::format(", from {} to {}", fmt::join(least.shape, "x"), fmt::join(most.shape, "x")));
  }
}

// `latency` is as each kernel was tuned, alone.
Json steps_json(const ModelPlan& plan) {
  Json list = Json::array();
  for (const ModelPlan::Step& step : plan.steps) {
    const ModelPlan::Kernel& kernel = plan.kernels[step.kernel];
    list.push_back({{"name", step.name},
                    {"family", kernel.family},
                    {"nodes", step.nodes},
                    {"latency", or_null(kernel.latency_ms)},
                    {"floor", kernel.floor_ms},
                    {"launches", kernel.plan.launches.size()},
                    {"problem", kernel.problem},
                    {"params", kernel.params}});
  }
  return list;
}

double floor_ms_of(const ModelPlan& plan) {
  return std::accumulate(plan.steps.begin(), plan.steps.end(), 0.0, [&](double sum, const ModelPlan::Step& step) {
    return sum + plan.kernels[step.kernel].floor_ms;
  });
}

void print_inspection(const ModelPlan& plan) {
  fmt::print("Built for {} (sm_{}), in {}; {}\n", printable(plan.gpu), plan.hardware_arch, to_string(plan.dtype),
             plan.verified ? "verified on that GPU" : "unverified: never checked on a GPU");
  fmt::print("Command: {}\n", printable(plan.command));
  print_ports(plan, Binding::Area::input, "Input");
  print_ports(plan, Binding::Area::output, "Output");
  fmt::print("Weights: {}; workspace: {}; steps: {}; distinct kernels: {}\n\n", memory_text(WeightLayout(plan).bytes),
             memory_text(plan.workspace_bytes), plan.steps.size(), distinct_kernels(plan));
  Table table({{"step"}, {"family"}, {"tuned us", Table::Kind::number}, {"floor us", Table::Kind::number}, {"nodes"}});
  for (const ModelPlan::Step& step : plan.steps) {
    const ModelPlan::Kernel& kernel = plan.kernels[step.kernel];
    table.add(
        {step.name, kernel.family, microseconds(kernel.latency_ms), microseconds(kernel.floor_ms), nodes_cell(step)});
  }
  table.print();
}

void print_times(const ModelPlan& plan, const EngineTimes& times, const std::string& gpu) {
  const double sum = std::accumulate(times.steps_ms.begin(), times.steps_ms.end(), 0.0);
  fmt::print("A run on {} takes {} in a CUDA graph, and {} us outside one.\n", gpu,
             styled(microseconds(times.graph_ms) + " us", Style::bold, stdout), microseconds(times.stream_ms));
  fmt::print("Its steps add up to {} us, and their floors to {} us.\n\n", microseconds(sum),
             microseconds(floor_ms_of(plan)));
  constexpr auto kNumber = Table::Kind::number;
  Table table({{"step"},
               {"family"},
               {"us", kNumber},
               {"share", kNumber},
               {"floor us", kNumber},
               {"roofline", kNumber},
               {"nodes"}});
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    const ModelPlan::Step& step = plan.steps[index];
    const ModelPlan::Kernel& kernel = plan.kernels[step.kernel];
    const double ms = times.steps_ms[index];
    table.add({step.name, kernel.family, microseconds(ms), ms > 0 ? percent(ms / sum) : "",
               microseconds(kernel.floor_ms), ms > 0 ? percent(kernel.floor_ms / ms) : "", nodes_cell(step)});
  }
  table.print();
}

// The files of the earlier export, but for its manifest.
std::vector<std::filesystem::path> earlier_model_library(const std::filesystem::path& folder) {
  if (folder == kStandardOutput) throw BadInput("a library is a folder, so -o - cannot print it. Give -o a path.");
  if (auto files = files_of_model_library(folder)) return std::move(*files);
  if (holds_no_file(folder)) return {};
  throw BadInput(
      fmt::format("'{}' exists, and was not exported from an engine. Give -o a new folder.", folder.string()));
}

}  // namespace

ModelPlan read_engine_argument(const std::string& path) {
  if (is_sqlite_file(path)) throw BadInput(fmt::format("'{}' is a database, not an engine. Give it with --db.", path));
  return read_engine_file(path);
}

void print_engine_json(const ModelPlan& plan) {
  const Json report = {{"inputs", ports_json(plan, Binding::Area::input)},
                       {"outputs", ports_json(plan, Binding::Area::output)},
                       {"workspace_bytes", plan.workspace_bytes},
                       {"weight_bytes", WeightLayout(plan).bytes},
                       {"verified", plan.verified},
                       {"dtype", to_string(plan.dtype)},
                       {"device", plan.gpu},
                       {"arch", fmt::format("sm_{}", plan.hardware_arch)},
                       {"command", plan.command},
                       {"kernels", steps_json(plan)}};
  fmt::print("{}\n", dump_any_text(report, 2));
}

void InspectCommand::run() const {
  const ModelPlan plan = narrowed_to_shapes(read_engine_file(engine), shapes);
  json ? print_engine_json(plan) : print_inspection(plan);
}

void bench_engine(const BenchCommand& command) {
  const ModelPlan plan =
      narrowed_to_shapes(read_engine_argument(command.engine.value()), command.selection.problem.shapes);
  const EngineOnGpu loaded(plan, command.device);
  GpuTurns turns(GpuTurns::file_of(gpu_uuid(loaded.engine().gpu())));
  GpuWatch watch(pci_bus_id(loaded.engine().gpu()), [&] { return turns.fellows(); });
  turns.take([] { print_notice("Waiting for another convtune to finish timing on this GPU."); });
  watch.begin_period();
  const EngineTimes times = time_engine(loaded.engine());
  const std::string disturbance = watch.disturbance();
  turns.end_turn();
  if (!disturbance.empty()) print_notice("Some times were taken while " + disturbance + ".");
  if (!command.json) return print_times(plan, times, loaded.gpu_name);

  Json kernels = steps_json(plan);
  for (size_t index = 0; index < kernels.size(); ++index) {
    Json tuned = std::exchange(kernels[index]["latency"], times.steps_ms[index]);
    kernels[index]["tuned_latency"] = std::move(tuned);
  }
  const Json report = {{"device", loaded.gpu_name},
                       {"latency", times.graph_ms},
                       {"stream_latency", times.stream_ms},
                       {"floor", floor_ms_of(plan)},
                       {"kernels", kernels}};
  fmt::print("{}\n", dump_any_text(report, 2));
}

std::vector<std::filesystem::path> export_engine(const ExportCommand& command) {
  const ModelPlan plan = read_engine_argument(command.engine.value());
  if (command.format != kLibraryFormat) throw BadInput("an engine is exported as a library. Give --format library.");
  const std::string name = command.name.value_or("model");
  const std::filesystem::path folder = command.output.value_or(name);
  Outputs outputs = outputs_for(command.selection, command.output, {command.engine});
  const std::vector<std::filesystem::path> earlier = earlier_model_library(folder);
  outputs.mark_as_earlier_output(folder / kLibraryManifest);
  const std::vector<OutputFile> files = render_model_library(plan, name);
  outputs.replace_folder(folder, files, earlier);
  print_notice(printable(fmt::format("Wrote {} (steps: {}; kernels: {}; weights: {}{})", folder.string(),
                                     plan.steps.size(), plan.kernels.size(), memory_text(WeightLayout(plan).bytes),
                                     plan.verified ? "" : "; unverified")));
  return paths_of(files, folder);
}

std::vector<HostTensor> run_on_gpu(const ModelPlan& plan, const std::vector<HostTensor>& inputs,
                                   std::optional<int> device) {
  return run_once(EngineOnGpu(plan, device).engine(), inputs);
}

}  // namespace convtune
