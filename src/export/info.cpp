// info.json: a kernel and how to launch it, for other compilers to read.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "export/formats.hpp"
#include "export/json_parts.hpp"
#include "export/launcher.hpp"
#include "problem/tensors.hpp"

namespace convtune {
namespace {

const Launch& core_launch(const LaunchPlan& plan) {
  const auto core = std::find_if(plan.launches.begin(), plan.launches.end(),
                                 [](const Launch& launch) { return launch.suffix.empty(); });
  return plan.launches.at(core - plan.launches.begin());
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

Json describe_bucket(const ExportedKernel& kernel, const Bucket& bucket) {
  const Trial& trial = bucket.trial;
  return {{"batch", bucket.batch()},
          {"trial", trial.id},
          {"params", parameters_with_family(trial.family, trial.config)},
          {"latency", or_null(trial.latency_ms)},
          {"measured", trial.latency_ms.has_value()},
          {"launches", describe_launches(bucket.program.plan, kernel_prefix(kernel, bucket))}};
}

std::vector<OutputFile> render_info(const ExportedKernel& kernel, const std::filesystem::path& path) {
  const LaunchPlan& plan = kernel.program.plan;
  const Launch& core = core_launch(plan);
  // The name is always that of the thing to call: a plain kernel, or an extended kernel's launcher.
  const bool plain = kernel.trial.plain && plan.is_plain() && kernel.buckets.empty();
  const std::string prefix = plain ? kernel.name : kernel_prefix(kernel.name);
  const std::string code = plain ? renamed(kernel.program.source, prefix) : render_code(kernel);
  Json info = {
      {"grid_size", grid_size(core, plan.batch)},
      {"block_size", core.block},
      {"code", code},
      {"latency", or_null(kernel.trial.latency_ms)},
      {"name", kernel.name},
      {"arch", kernel.device.arch_name()},
      {"nvcc_flags", kernel.nvcc_flags()},
      {"abi", plain ? "plain" : "extended"},
      {"measured", kernel.measured()},
      {"verified", kernel.measured()},
      {"problem", kernel.problem},
      {"params", parameters_with_family(kernel.trial.family, kernel.trial.config)},
      {"device", kernel.device.name},
      {"launches", describe_launches(plan, prefix)},
      {"workspace_bytes", workspace_bytes(kernel)},
      {"kernel_offset", code.find(kEntryPoint)},
      {"trial", kernel.nni ? Json(kernel.nni->job) : Json(kernel.trial.id)},
      {"regime", to_string(kernel.trial.regime)},
      {"computes", formula(kernel.problem)},
      {"tensors", describe_tensors(kernel.problem)},
  };
  if (kernel.nni) info["nni_latency"] = kernel.nni->metric;
  if (!plain) info["launcher"] = render_launcher(kernel);
  for (const Bucket& bucket : kernel.buckets) info["buckets"].push_back(describe_bucket(kernel, bucket));
  return {{path, info.dump(2) + "\n"}};
}

std::string info_file(const ExportedKernel& /*kernel*/) { return "info.json"; }

}  // namespace

const Format kInfoFormat = {"info", true, info_file, render_info};

}  // namespace convtune
