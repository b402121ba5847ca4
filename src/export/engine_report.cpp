// templates/report/engine.js reads what this file writes.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "export/page.hpp"
#include "export/report.hpp"
#include "plan/weight_layout.hpp"

namespace convtune {
namespace {

std::set<size_t> ports_bound_by(const ModelPlan::Step& step, Binding::Area area) {
  std::set<size_t> ports;
  for (const auto& [buffer, binding] : step.buffers) {
    if (binding.area == area) ports.insert(binding.index);
  }
  return ports;
}

Json page_ports(const std::vector<ModelPlan::Port>& ports) {
  Json list = Json::array();
  for (const auto& [name, type] : ports) list.push_back({{"name", name}, {"type", to_string(type)}});
  return list;
}

}  // namespace

std::string report_page(const ModelPlan& plan, const std::string& title) {
  Json results = {
      {"title", title},
      {"gpu", plan.gpu},
      {"dtype", to_string(plan.dtype)},
      {"verified", plan.verified},
      {"weightBytes", WeightLayout(plan).bytes},
      {"workspaceBytes", plan.workspace_bytes},
      {"hasDetail", std::ranges::all_of(plan.steps, [](const auto& step) { return step.flow.has_value(); })},
      {"inputs", page_ports(plan.inputs)},
      {"outputs", page_ports(plan.outputs)},
      {"kernels", Json::array()},
      {"steps", Json::array()}};
  for (const ModelPlan::Kernel& kernel : plan.kernels) {
    results["kernels"].push_back({{"family", kernel.family},
                                  {"params", kernel.params},
                                  {"problem", kernel.problem},
                                  {"measured", page_microseconds(kernel.latency_ms)},
                                  {"predicted", page_microseconds(kernel.predicted_ms)},
                                  {"floor", page_microseconds(kernel.floor_ms)}});
  }
  for (const ModelPlan::Step& step : plan.steps) {
    const ModelPlan::Flow flow = step.flow.value_or(ModelPlan::Flow());
    for (const size_t output : flow.outputs) results["outputs"][output]["writers"].push_back(results["steps"].size());
    results["steps"].push_back({{"name", step.name},
                                {"nodes", step.nodes},
                                {"kernel", step.kernel},
                                {"inputs", ports_bound_by(step, Binding::Area::input)},
                                {"sources", flow.sources},
                                {"liveBytes", flow.live_bytes}});
  }
  return page_of("engine", {"lists", "elements", "plot", "engine"}, std::move(results));
}

}  // namespace convtune
