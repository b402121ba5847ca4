#include "profiler/cudnn/engine_configs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "profiler/peer_refusals.hpp"

namespace convtune::cudnn {
namespace {

std::vector<Descriptor> offered_by(cudnnBackendHeurMode_t mode, const std::shared_ptr<const Library>& library,
                                   const Descriptor& graph) {
  const Descriptor heuristic = Descriptor(library, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                   .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode)
                                   .finalize();
  return heuristic.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                         heuristic.part_count(CUDNN_ATTR_ENGINEHEUR_RESULTS));
}

Descriptor with_default_knobs(i64 index, const std::shared_ptr<const Library>& library, const Descriptor& graph) {
  const Descriptor engine = Descriptor(library, CUDNN_BACKEND_ENGINE_DESCRIPTOR)
                                .set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph)
                                .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index)
                                .finalize();
  return Descriptor(library, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).set(CUDNN_ATTR_ENGINECFG_ENGINE, engine).finalize();
}

// cuDNN has one type for f32 and tf32: its engines for that use tensor cores whenever they like.
void check_precision(const Descriptor& engine, DataType dtype) {
  if (dtype != DataType::f32 && dtype != DataType::tf32) return;
  constexpr size_t kMostNotes = size_t{2} * CUDNN_NUMERICAL_NOTE_TYPE_COUNT;
  for (const auto note : engine.values<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, kMostNotes)) {
    if (note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
        (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && dtype == DataType::f32)) {
      throw Error("those that it offers would round the inputs to a narrower type");
    }
  }
}

EngineConfig described(const Descriptor& config, DataType dtype, bool tried_by_pytorch) {
  // A library newer than the header may know more knobs and notes.
  constexpr size_t kMostKnobs = size_t{2} * CUDNN_KNOB_TYPE_COUNTS;
  constexpr size_t kMostNotes = size_t{2} * CUDNN_BEHAVIOR_NOTE_TYPE_COUNT;
  const Descriptor engine = config.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  check_precision(engine, dtype);
  std::map<int, i64> knobs;
  for (const Descriptor& knob :
       config.parts(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, kMostKnobs)) {
    knobs[knob.value<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE)] =
        knob.value<i64>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
  }
  std::string label = fmt::format("eng{}", engine.value<i64>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
  for (const auto& [type, value] : knobs) label += fmt::format(" k{}={}", type, value);
  const auto notes = engine.values<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, kMostNotes);
  return {.descriptor = config,
          .label = label,
          .compiled_at_run_time = std::count(notes.begin(), notes.end(), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0,
          .tried_by_pytorch = tried_by_pytorch};
}

}  // namespace

std::vector<EngineConfig> engine_configs(const std::shared_ptr<const Library>& library, const Descriptor& graph,
                                         DataType dtype) {
  std::vector<EngineConfig> configs;
  Refusals refusals;
  const auto add = [&](EngineConfig config) {
    const auto same = [&](const EngineConfig& listed) { return listed.label == config.label; };
    if (std::none_of(configs.begin(), configs.end(), same)) configs.push_back(std::move(config));
  };
  for (const auto mode : {CUDNN_HEUR_MODE_INSTANT, CUDNN_HEUR_MODE_FALLBACK, CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B}) {
    const bool tried_by_pytorch = mode == CUDNN_HEUR_MODE_INSTANT || mode == CUDNN_HEUR_MODE_FALLBACK;
    refusals.attempt([&] {
      for (const Descriptor& config : offered_by(mode, library, graph)) {
        refusals.attempt([&] { add(described(config, dtype, tried_by_pytorch)); });
      }
    });
  }
  const i64 engine_count = graph.value<i64>(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);
  for (i64 index = 0; index < engine_count; ++index) {
    refusals.attempt([&] { add(described(with_default_knobs(index, library, graph), dtype, false)); });
  }
  if (!configs.empty()) return configs;
  // Each engine has its own reason, and the first is only that the heuristic's placeholder is no engine.
  throw Error("none takes these types, sizes and layout (CUDNN_LOGLEVEL_DBG=2 CUDNN_LOGDEST_DBG=FILE logs why)");
}

}  // namespace convtune::cudnn
