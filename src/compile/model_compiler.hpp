#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "plan/model_plan.hpp"
#include "search/search.hpp"

namespace convtune {

struct CompileOptions {
  // Of inner tensors: f16, bf16, f32, or tf32 for f32 with tf32 products. By default the model's own types, with tf32
  // products where the GPU has them.
  std::optional<DataType> dtype{};
  bool exact_convolutions = false, exact_matmuls = false;  // these never multiply f32 as tf32
  bool tune = true;                                        // otherwise it takes stored winners and checked guesses
  std::filesystem::path database{};
  SearchOptions search{};  // its GPUs, target and workers also serve without tuning
  // For each input, the data to check on. Random data stands in for any that is missing.
  std::vector<std::optional<HostTensor>> sample{};
};

class CompileObserver : public SearchObserver {
 public:
  virtual void notice(const std::string& text) = 0;
  virtual void stage_started(const std::string& caption) = 0;
  // The indices that SearchObserver then hears of are into this list.
  virtual void tuning_started(const std::vector<Problem>& problems) = 0;
};

struct CompiledModel {
  ModelPlan plan;
  i64 most_live_bytes = 0;        // of the workspace
  std::optional<double> error{};  // of the worst output, as a share of its size; none if it was not checked
};

// Fuses, tunes and checks. Throws BadInput, before any tuning, if the model cannot be compiled, and Error, naming the
// first node that departs, if the engine does not give the outputs of the unfused graph. If the graph has ranges,
// the engine has a profile for each of profile_sizes.
CompiledModel compile_model(const Graph& graph, const CompileOptions& options, CompileObserver& observer);

}  // namespace convtune
