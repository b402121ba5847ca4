#include "profiler/cudnn/engine_configs.hpp"

#include <cudnn_frontend/backend/plan_helpers.h>
#include <cudnn_frontend_Filters.h>

#include <algorithm>

#include "profiler/peer_refusals.hpp"
#include "support/text.hpp"

namespace convtune::cudnn {
namespace {

// cuDNN has one type for f32 and tf32: its engines for that use tensor cores whenever they like.
bool rounds_inputs(cudnnBackendDescriptor_t config, DataType dtype) {
  return (dtype == DataType::f32 && fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_TENSOR_CORE>(config)) ||
         ((dtype == DataType::f32 || dtype == DataType::tf32) &&
          fe::hasNumericalNote<CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS>(config));
}

}  // namespace

std::vector<EngineConfig> engine_configs(fe::OperationGraph& graph, DataType dtype) {
  std::vector<EngineConfig> configs;
  const auto add = [&](const fe::ManagedOpaqueDescriptor& config, bool tried_by_pytorch) {
    cudnnBackendDescriptor_t raw = config->get_backend_descriptor();
    const std::string label = replace_all(fe::detail::get_engine_tag(config), "_", " ");
    if (rounds_inputs(raw, dtype) || std::ranges::count(configs, label, &EngineConfig::label) > 0) return;
    configs.push_back(
        {config, label, fe::hasBehaviorNote<CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION>(raw), tried_by_pytorch});
  };
  const auto unless_refused = [](const auto& action) { Refusals().attempt([&] { with_own_errors(action); }); };
  for (const auto mode : {CUDNN_HEUR_MODE_INSTANT, CUDNN_HEUR_MODE_FALLBACK, CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B}) {
    unless_refused([&] {
      auto heuristic = fe::EngineHeuristicsBuilder_v8().setOperationGraph(graph).setHeurMode(mode).build();
      for (const fe::ManagedOpaqueDescriptor& config : heuristic.getEngineConfig(heuristic.getEngineConfigCount()))
        unless_refused([&] { add(config, mode == CUDNN_HEUR_MODE_INSTANT || mode == CUDNN_HEUR_MODE_FALLBACK); });
    });
  }
  for (i64 index = 0; index < graph.getEngineCount(); ++index) {
    unless_refused([&] {
      const auto engine = fe::EngineBuilder_v8().setOperationGraph(graph).setGlobalEngineIdx(index).build();
      add(fe::EngineConfigBuilder_v8().setEngine(engine).build().get_desc(), false);
    });
  }
  if (!configs.empty()) return configs;
  // Each engine has its own reason, and the first is only that the heuristic's placeholder is no engine.
  throw Error("none takes these types, sizes and layout (CUDNN_LOGLEVEL_DBG=2 CUDNN_LOGDEST_DBG=FILE logs why)");
}

}  // namespace convtune::cudnn
