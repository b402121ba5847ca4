#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "codegen/compile_pool.hpp"
#include "compile/model_compiler.hpp"
#include "compile/selection.hpp"
#include "gpu/owners.hpp"
#include "passes/lowered_model.hpp"

namespace convtune {

// The GPU to build for, and the one to run on unless it is offline.
struct BuildTarget {
  Device device;
  std::optional<int> gpu;
};

// A model's kernels. Steps with equal problems share one.
struct StepKernels {
  std::vector<ModelPlan::Kernel> kernels;
  std::vector<size_t> of_step;
};

// `tuned` is the problem at the sizes for which the kernel was chosen.
ModelPlan::Kernel planned_kernel(Selected selected, const Problem& problem, const Problem& tuned, const Device& device);

// Tunes and selects the kernels for the lowerings of one model. Between its calls, the GPU's context is current.
class KernelSupply {
 public:
  KernelSupply(const CompileOptions& options, BuildTarget target, size_t graph_nodes, CompileObserver& observer);

  const BuildTarget& target() const { return target_; }
  CompilePool& pool() const { return *pool_; }
  Compiler compiler() const;  // that uses the pool
  size_t threads() const;     // that keep the pool busy
  // Whether it may time things on a GPU.
  bool measures() const { return tunes() && target_.gpu; }
  // With none, it acts as under --no-tune. With little, each problem gets the shortest search.
  enum class Effort : std::uint8_t { none, little, usual };
  void set_effort(Effort effort) { effort_ = effort; }
  // A kernel's share of the tuning effort is its share of this model's estimated time, in whichever lowering it is met.
  void share_effort_as_in(const LoweredModel& model);

  // Those steps' problems, unless it has tuned them already. It does nothing under --no-tune. Returns whether it
  // tuned any. A problem that varies is tuned at the model's typical sizes.
  bool tune(const LoweredModel& model, const std::vector<size_t>& steps);
  void tune(const LoweredModel& model);

  // Several threads may call the functions below, while nothing is being tuned.

  // Each is a stored winner, or else a guess. A guess is checked unless it is only to be timed.
  enum class Use : std::uint8_t { in_engine, timing };
  StepKernels kernels_for(const LoweredModel& model, Use use = Use::in_engine);
  // Has idle compilers prepare the checks that the model's kernels will need.
  void prepare_checks(const LoweredModel& model);
  ProgramCheck check_for(const Problem& problem, const LoweredModel& model) const;
  // Null if there is no database yet.
  const Results* results();

 private:
  struct Selection {
    std::mutex mutex;
    std::optional<ModelPlan::Kernel> kernel;
  };

  bool tunes() const { return options_.tune && effort_ != Effort::none; }
  bool needs_check(const Problem& problem, const Results* stored) const;
  void prepare_check(const Problem& fixed) const;
  ModelPlan::Kernel select(const Problem& problem, const LoweredModel& model, const Results* stored, Use use) const;

  const CompileOptions& options_;
  BuildTarget target_;
  CompileObserver& observer_;
  std::unique_ptr<CompilePool> pool_;
  Effort effort_ = Effort::usual;
  std::optional<Context> context_;
  std::optional<Results> results_;
  double model_us_ = 0;
  std::set<std::pair<std::string, i64>> tuned_;  // a problem's key, and how often the model had it
  // By a problem's key at the typical sizes, and then by its own.
  std::map<std::string, std::map<std::pair<std::string, Use>, Selection>> selected_;
  std::mutex mutex_;  // for that map, and for opening the results
};

}  // namespace convtune
