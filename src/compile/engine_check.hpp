#pragma once

#include <optional>
#include <vector>

#include "compile/graph_reference.hpp"
#include "passes/lowered_model.hpp"
#include "plan/model_plan.hpp"
#include "search/search.hpp"

namespace convtune {

// How far a tensor is from the wanted one: for reals, the norm of the difference as a share of the wanted norm.
// Elements that must be equal and are not, such as integers and NaNs, add their share of all elements.
double distance_between(const HostTensor& got, const HostTensor& wanted);

// Holds an engine to the unfused graph in f32, on one sample. Each function needs the GPU's context to be current, and
// nothing stays on the GPU between them.
//
// Rounding alone moves a deep model's outputs far more than a shallow one's. So the check also runs the unfused graph
// with every tensor rounded to the engine's types, and allows a few times the distance that this gives.
class EngineCheck {
 public:
  // Runs the graph, which must outlive it.
  EngineCheck(const Graph& graph, std::vector<HostTensor> inputs, Device device, CompilePool& compilers);

  const std::vector<std::optional<NodeStatistics>>& statistics() const { return exact_.statistics; }

  // Returns the distance of the worst output. Throws Error, naming the first node that departs, if that is too far.
  double hold(const ModelPlan& plan, const LoweredModel& model, const Precision& precision, int gpu);

 private:
  ReferenceResult run_reference(const ReferenceOptions& options);
  ReferenceResult run_with_noise(const ReferenceOptions& rounding);
  double distance(const HostTensor& got, const HostTensor& wanted) const;
  std::string first_departure(const ModelPlan& plan, const LoweredModel& model, const Precision& precision,
                              ReferenceOptions rounding, int gpu);

  const Graph& graph_;
  std::vector<HostTensor> inputs_;
  Device device_;
  bool is_quantised_;
  CompilePool& compilers_;
  ReferenceResult exact_;
};

}  // namespace convtune
