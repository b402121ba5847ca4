#pragma once

#include <span>
#include <vector>

#include "plan/model_plan.hpp"

namespace convtune {

inline constexpr size_t kMostRanges = 16;

// A value for each of a plan's ranges, in their order. The names point into the ranges.
using RunSizes = std::vector<NamedSize>;

std::vector<std::string> range_names(const ModelPlan& plan);

// `which` is Range::least, typical or most.
RunSizes sizes_at(const std::vector<ModelPlan::Range>& ranges, i64 ModelPlan::Range::*which);

// The shapes of the inputs that a model takes, and those of the outputs that it gives for them.
class ModelShapes {
 public:
  explicit ModelShapes(const ModelPlan& plan);

  const std::vector<ModelPlan::Port>& inputs() const { return inputs_; }
  const std::vector<ModelPlan::Port>& outputs() const { return outputs_; }
  const std::vector<ModelPlan::Range>& ranges() const { return ranges_; }

  // Takes each input's sizes, or null for its typical ones. An empty list stands for all nulls. Throws BadInput, naming
  // the input, the axis and the range, if the model does not take them. It takes a 0 that makes every output empty.
  RunSizes sizes_for(std::span<const i64* const> shapes) const;
  // The same, and the types must be the inputs'.
  RunSizes sizes_for(std::span<const TensorType> types) const;

  TensorType input_at(size_t index, const RunSizes& sizes) const;
  TensorType output_at(size_t index, const RunSizes& sizes) const;

  // 0 for ModelPlan::steps, or 1 plus the index of a profile: those tuned for the nearest number of input elements.
  size_t profile_for(const RunSizes& sizes) const;
  // For each of those numbers.
  const std::vector<double>& tuned_elements() const { return tuned_elements_; }

 private:
  double varying_elements(const RunSizes& sizes) const;
  bool has_only_empty_outputs(const RunSizes& sizes) const;

  std::vector<ModelPlan::Port> inputs_, outputs_;
  std::vector<ModelPlan::Range> ranges_;
  std::vector<std::vector<Dim>> input_shapes_, output_shapes_;
  std::vector<double> tuned_elements_;
};

// The first of the cheapest. There must be a choice.
size_t cheapest_kernel(const std::vector<ModelPlan::Choice>& choices, const RunSizes& sizes);
// The kernel that the step runs at these sizes.
size_t kernel_at(const ModelPlan::Step& step, const RunSizes& sizes);

// Whether a run at these sizes has nothing to compute.
bool is_empty_run(const RunSizes& sizes);

// The plan for only these sizes, with the steps that would run at them.
ModelPlan at_sizes(ModelPlan plan, const RunSizes& sizes);

}  // namespace convtune
