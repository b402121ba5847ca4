#include "compile/model_compiler.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <future>
#include <map>

#include "compile/assembly.hpp"
#include "compile/engine_check.hpp"
#include "compile/fusion_choice.hpp"
#include "compile/narrow_types.hpp"
#include "compile/profile_joiner.hpp"
#include "compile/profile_sizes.hpp"
#include "compile/runners_up.hpp"
#include "compile/sample_inputs.hpp"
#include "compile/size_choices.hpp"
#include "compile/variants.hpp"
#include "gpu/devices.hpp"
#include "plan/model_shapes.hpp"
#include "search/candidates.hpp"
#include "support/error.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

constexpr int kTimedSizes = 15;  // of each profile, besides its own

BuildTarget find_target(const SearchOptions& options, CompileObserver& observer) {
  BuildTarget target;
  const Gpus gpus =
      options.offline ? Gpus{.devices = {}, .absence = "--offline was given", .driver_version = ""} : find_gpus();
  if (gpus.devices.empty() && options.gpus.empty()) {
    target.device = target_device(options.target);
    observer.notice(fmt::format("Cannot measure or check: {}. Building an unverified engine for {}.", gpus.absence,
                                target.device.name));
  } else {
    target.gpu = choose_gpus(gpus, options.gpus).at(0);
    target.device = choose_gpu(gpus, target.gpu);
  }
  if (options.arch != 0) target.device = as_older_arch(target.device, options.arch);
  return target;
}

Precision precision_for(const CompileOptions& options, const Device& device) {
  const std::optional<DataType> dtype = options.dtype;
  if (dtype && *dtype > DataType::f32) {
    throw BadInput(
        fmt::format("a model cannot be compiled as {}; use f16, bf16, tf32 or f32. For 8 bits, quantise the model "
                    "first, as docs/quantisation.md shows.",
                    to_string(*dtype)));
  }
  const bool is_exact = dtype == DataType::f32 || (options.exact_convolutions && options.exact_matmuls);
  return {.inner = dtype == DataType::tf32 ? DataType::f32 : dtype,
          .tf32_products = !is_exact && (dtype == DataType::tf32 || device.arch >= 80),
          .exact_convolutions = options.exact_convolutions,
          .exact_matmuls = options.exact_matmuls};
}

// The one that most elements have.
DataType usual_type(const Graph& graph, const Precision& precision) {
  std::map<DataType, double> elements = {{DataType::f32, 0}};
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (is_real(graph.dtype(id))) elements[graph.dtype(id)] += real(graph[id].type.elements());
  }
  const DataType dtype = precision.inner.value_or(
      std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first);
  return dtype == DataType::f32 && precision.tf32_products ? DataType::tf32 : dtype;
}

// The unfused graph's outputs at one set of sizes, to which engines are held.
class CheckAtSize {
 public:
  CheckAtSize(const Graph& graph, SizeValues values, const CompileOptions& options, const KernelSupply& supply)
      : values_(std::move(values)),
        fixed_(values_.empty() ? graph : with_sizes(graph, values_)),
        check_(fixed_, sample_inputs(fixed_, resized_sample(graph, options.sample, values_), options.search.seed),
               supply.target().device, supply.pool()) {}

  const SizeValues& values() const { return values_; }
  std::set<ValueId> wide_nodes(const Precision& precision) const {
    return nodes_needing_f32(fixed_, precision, check_.statistics());
  }

  double hold(const ModelPlan& plan, const LoweredModel& model, const Precision& precision, int gpu) {
    if (values_.empty()) return check_.hold(plan, model, precision, gpu);
    try {
      return check_.hold(plan, at_sizes(model, values_), precision, gpu);
    } catch (const Error& error) {
      std::vector<std::string> shapes;
      for (const ValueId input : fixed_.inputs())
        shapes.push_back(fmt::format("{}", fmt::join(fixed_.shape(input), "x")));
      throw Error(fmt::format("with inputs of {}, {}", fmt::join(shapes, " and "), error.what()));
    }
  }

 private:
  SizeValues values_;
  Graph fixed_;
  EngineCheck check_;
};

// Those of the tuned profiles, and irregular ones.
std::vector<SizeValues> sizes_to_check(const Graph& graph, const std::vector<ProfileSizes>& profiles) {
  std::vector<SizeValues> sizes = {irregular_sizes(graph.ranges())};
  for (const auto& [values, is_tuned] : profiles) {
    if (is_tuned && values != sizes[0]) sizes.push_back(values);
  }
  return sizes;
}

Size varying_elements(const Graph& graph) {
  Size elements = 0;
  for (const ValueId input : graph.inputs()) {
    if (varies(graph.shape(input))) elements += graph[input].type.elements();
  }
  return elements;
}

// The same nodes and ranges.
Graph with_typical_sizes(const Graph& graph, const SizeValues& values) {
  const std::vector<SizeRange> ranges = with_typical_values(graph.ranges(), values);
  Graph changed = with_sizes(graph, formulas_of(ranges));
  changed.set_ranges(ranges);
  return changed;
}

void require_compilable(const Graph& graph, const Precision& precision, const Device& device) {
  if (graph.ranges().size() > kMostRanges) {
    throw BadInput(fmt::format("{} axes vary independently, and the limit is {}", graph.ranges().size(), kMostRanges));
  }
  for (const LoweredModel::Step& step : lower_model(graph, precision).steps) {
    at_place(step.nodes.empty() ? "converting an input or output" : fmt::format("node '{}'", step.nodes[0]),
             [&] { require_types(step.problem, device); });
    require_fit(step.problem, device);
  }
}

// A profile on its way into an engine.
struct ProfileDraft {
  LoweredModel model;
  std::vector<SizeValues> sizes;  // its own, and then any at which its steps' choices are to be timed
  StepKernels kernels{};
  KernelChoices choices{};
};

// Side by side, since one profile cannot keep the compilers busy while its kernels are checked.
void choose_kernels(std::vector<ProfileDraft>& drafts, KernelSupply& supply, const CompileOptions& options) {
  const auto choose = [&](ProfileDraft& draft) {
    draft.kernels = supply.kernels_for(draft.model);
    take_faster_runners_up(draft.model, draft.kernels, supply, options);
    fit_kernels_to_model(draft.model, draft.kernels, supply);
    if (draft.sizes.size() > 1) draft.choices = add_alternatives(draft.model, draft.kernels, draft.sizes, supply);
  };
  // Runners-up are timed only for fixed sizes, and need this thread's context.
  if (drafts.size() == 1) return choose(drafts[0]);
  for_each_in_parallel(drafts.size(), [&](size_t index) { choose(drafts[index]); });
}

}  // namespace

CompiledModel compile_model(const Graph& graph, const CompileOptions& options, CompileObserver& observer) {
  KernelSupply supply(options, find_target(options.search, observer), graph.size(), observer);
  const BuildTarget& target = supply.target();
  Precision precision = precision_for(options, target.device);
  require_compilable(graph, precision, target.device);
  const Size work = varying_elements(graph);
  const std::vector<ProfileSizes> profiles = profile_sizes(graph.ranges(), work, NearEnds::guessed);
  const bool picks_by_size = !graph.ranges().empty() && supply.measures() && !options.search.time_limit_s;

  // The unfused graph runs first, since the sizes of its values decide which tensors a narrow type can hold.
  std::deque<CheckAtSize> checks;
  std::optional<LoweredModel> usual_model;
  if (target.gpu) {
    observer.stage_started("running the unfused model");
    // Few models need a wider type, so the kernels are compiled meanwhile. Tuning waits, as this run would disturb it.
    std::future<LoweredModel> unwidened;
    if (!options.tune) {
      unwidened = std::async(std::launch::async, [&, precision] {
        LoweredModel model = lower_with_best_fusions(graph, precision, options, supply, observer);
        supply.prepare_checks(model);
        supply.kernels_for(model, KernelSupply::Use::timing);  // fills the cache, and leaves the GPU alone
        return model;
      });
    }
    for (const SizeValues& values : sizes_to_check(graph, profiles))
      precision.wide.merge(checks.emplace_back(graph, values, options, supply).wide_nodes(precision));
    if (unwidened.valid() && precision.wide.empty()) usual_model = unwidened.get();
  }

  // Guessed profiles come first, so that their checks compile while the others' searches wait for the GPU.
  using Effort = KernelSupply::Effort;
  std::vector<ProfileDraft> drafts(profiles.size());
  for (const Effort effort : {Effort::none, Effort::usual, Effort::little}) {
    supply.set_effort(effort);
    for (size_t index = 0; index < profiles.size(); ++index) {
      const auto& [values, is_tuned] = profiles[index];
      if (effort != (index == 0 ? Effort::usual : is_tuned ? Effort::little : Effort::none)) continue;
      const Graph aimed = index == 0 ? graph : with_typical_sizes(graph, values);
      drafts[index] = {index == 0 && usual_model ? *usual_model
                                                 : lower_with_best_fusions(aimed, precision, options, supply, observer),
                       sizes_served(graph.ranges(), work, profiles, values, picks_by_size ? kTimedSizes : 0)};
      if (!is_tuned) supply.prepare_checks(drafts[index].model);
    }
  }
  if (const std::string text = describe_widened(graph, drafts[0].model, precision); !text.empty())
    observer.notice(text);
  if (drafts.size() > 1) observer.stage_started("building the profiles' kernels");
  choose_kernels(drafts, supply, options);

  ProfileJoiner joiner(graph);
  for (auto& [model, sizes, kernels, choices] : drafts) {
    std::vector<ModelPlan::Weight> weights = pack_weights(model);
    if (!choices.empty()) observer.stage_started("timing kernels at other sizes");
    choices = timed_choices(model, kernels, std::move(choices), weights, sizes, target);
    CompiledModel compiled =
        assemble(model, std::move(kernels.kernels), kernels.of_step, std::move(weights), target.device, choices);
    for (CheckAtSize& check : checks) {
      if (&check != &checks.front() && check.values() != sizes[0]) continue;
      observer.stage_started("checking the engine");
      compiled.error = std::max(compiled.error.value_or(0), check.hold(compiled.plan, model, precision, *target.gpu));
    }
    joiner.add(model, std::move(compiled));
  }
  CompiledModel compiled = joiner.finish();
  compiled.plan.dtype = usual_type(graph, precision);
  compiled.plan.verified = !checks.empty();
  return compiled;
}

}  // namespace convtune
