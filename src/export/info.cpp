// info.json: a kernel and how to launch it, for other compilers to read.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "export/formats.hpp"
#include "export/launcher.hpp"
#include "problem/names.hpp"
#include "problem/tensors.hpp"

namespace convtune {
namespace {

const Launch& core_launch(const LaunchPlan& plan) {
  const auto core = std::find_if(plan.launches.begin(), plan.launches.end(),
                                 [](const Launch& launch) { return launch.suffix.empty(); });
  return plan.launches.at(core - plan.launches.begin());
}

std::array<i64, 3> grid_size(const Launch& launch, i64 batch) {
  return {launch.grid[0].at(batch), launch.grid[1].at(batch), launch.grid[2].at(batch)};
}

Json describe_launches(const LaunchPlan& plan, const std::string& prefix) {
  Json launches = Json::array();
  for (const Launch& launch : plan.launches) {
    Json entry = {{"kernel", prefix + launch.suffix}, {"grid_size", grid_size(launch, plan.batch)}};
    entry.update(Json(launch));
    launches.push_back(std::move(entry));
  }
  return launches;
}

Json describe_tensors(const Problem& problem) {
  Json tensors = Json::array();
  for (const TensorInfo& tensor : tensors_of(problem)) {
    tensors.push_back({{"buffer", tensor.argument},
                       {"meaning", tensor.meaning},
                       {"dtype", to_string(tensor.dtype)},
                       {"shape", tensor.shape},
                       {"axes", tensor.axes}});
  }
  return tensors;
}

std::vector<OutputFile> render_info(const ExportedKernel& kernel, const std::filesystem::path& path) {
  const LaunchPlan& plan = kernel.program.plan;
  const Launch& core = core_launch(plan);
  // The name is always that of the thing to call: a plain kernel, or an extended kernel's launcher.
  const std::string prefix = plan.is_plain() ? kernel.name : kernel_prefix(kernel.name);
  const std::string code = renamed(kernel.program.source, prefix);
  Json info = {
      {"grid_size", grid_size(core, plan.batch)},
      {"block_size", core.block},
      {"code", code},
      {"latency", kernel.trial.latency_ms ? Json(*kernel.trial.latency_ms) : Json()},
      {"name", kernel.name},
      {"arch", kernel.device.arch_name()},
      {"nvcc_flags", kernel.nvcc_flags()},
      {"abi", plan.is_plain() ? "plain" : "extended"},
      {"measured", kernel.measured()},
      {"verified", kernel.measured()},
      {"problem", kernel.problem},
      {"params", parameters_with_family(kernel.trial.family, kernel.trial.config)},
      {"device", kernel.device.name},
      {"launches", describe_launches(plan, prefix)},
      {"workspace_bytes", plan.workspace_bytes.at(plan.batch)},
      {"kernel_offset", code.find("extern \"C\" __global__")},
      {"trial", kernel.trial.id},
      {"regime", to_string(kernel.trial.regime)},
      {"computes", formula(kernel.problem)},
      {"tensors", describe_tensors(kernel.problem)},
  };
  if (!plan.is_plain()) info["launcher"] = render_launcher(plan, kernel.name);
  return {{path, info.dump(2) + "\n"}};
}

std::string info_file(const ExportedKernel& /*kernel*/) { return "info.json"; }

}  // namespace

const Format kInfoFormat = {"info", true, info_file, render_info};

}  // namespace convtune
