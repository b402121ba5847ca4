#include "compile/model_compiler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <map>

#include "compile/assembly.hpp"
#include "compile/engine_check.hpp"
#include "compile/narrow_types.hpp"
#include "compile/sample_inputs.hpp"
#include "compile/selection.hpp"
#include "compile/walking_order.hpp"
#include "gpu/devices.hpp"
#include "search/candidates.hpp"
#include "space/recipe.hpp"
#include "store/database.hpp"
#include "support/error.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

// The GPU to build for, and the one to run on unless it is offline.
struct BuildTarget {
  Device device;
  std::optional<int> gpu;
};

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
    throw BadInput(fmt::format("a model cannot be compiled as {}; use f16, bf16, tf32 or f32", to_string(*dtype)));
  }
  const bool is_exact = dtype == DataType::f32 || (options.exact_convolutions && options.exact_matmuls);
  return {.inner = dtype == DataType::tf32 ? DataType::f32 : dtype,
          .tf32_products = !is_exact && (dtype == DataType::tf32 || device.arch >= 80),
          .exact_convolutions = options.exact_convolutions,
          .exact_matmuls = options.exact_matmuls};
}

// Steps with equal problems share a kernel.
struct DistinctProblems {
  explicit DistinctProblems(const LoweredModel& model) {
    std::map<std::string, size_t> places;
    for (const LoweredModel::Step& step : model.steps) {
      const auto [entry, is_new] = places.emplace(canonical_key(step.problem), problems.size());
      if (is_new) {
        problems.push_back(step.problem);
        counts.push_back(0);
      }
      ++counts[entry->second];
      of_step.push_back(entry->second);
    }
  }

  std::vector<Problem> problems;
  std::vector<i64> counts;
  std::vector<size_t> of_step;
};

void tune(const DistinctProblems& distinct, const CompileOptions& options, const BuildTarget& target, bool holds_gpu,
          CompileObserver& observer) {
  SearchOptions search_options = options.search;
  search_options.history = options.database;
  search_options.counts = distinct.counts;
  search_options.idle_processes += holds_gpu ? 1 : 0;
  search_options.share_effort = true;
  // An engine has a launcher, so trials of kernels that need none would be wasted.
  SpaceOptions& space = search_options.space;
  if (target.device.has_dependent_launch() && space.dependent_launch) space.pinned.set("dependent_launch", 1);
  observer.tuning_started(distinct.problems);
  Search search(distinct.problems, std::move(search_options));
  Database database(options.database, Database::Access::create);
  if (std::ranges::any_of(search.run(database, observer), &SearchResult::interrupted)) {
    throw Error(fmt::format("interrupted. The trials so far are in '{}'.\nTo resume, run the same command again.",
                            options.database.string()),
                ExitCode::interrupted);
  }
}

std::vector<ModelPlan::Kernel> choose_kernels(const std::vector<Problem>& problems, const CompileOptions& options,
                                              const BuildTarget& target) {
  std::optional<Results> results;
  if (std::error_code absent; std::filesystem::exists(options.database, absent)) results.emplace(options.database);
  std::vector<ModelPlan::Kernel> kernels(problems.size());
  for_each_in_parallel(problems.size(), [&](size_t index) {
    const Problem& problem = problems[index];
    const ProgramCheck check = target.gpu ? first_use_check(problem, {*target.gpu, target.device}) : ProgramCheck();
    Selected selected = select_kernel(results ? &*results : nullptr, problem, target.device, check);
    const Config parameters = parse_config(selected.choice.params);
    kernels[index] = {.family = parameters.word(kFamilyParameter),
                      .params = to_string(without_family(parameters)),
                      .problem = to_flags(problem),
                      .source = std::move(selected.program.source),
                      .image = std::move(selected.compilation.image),
                      .plan = std::move(selected.program.plan),
                      .latency_ms = selected.choice.guess ? std::nullopt : std::optional(selected.choice.latency_ms),
                      .floor_ms = roofline_us(problem, target.device) / 1e3};
  });
  return kernels;
}

// Adds, for the steps that run backwards, their kernels with that one change. A step keeps the kernel that it has if
// the new one fails its check.
void add_backwards_kernels(const LoweredModel& model, const BuildTarget& target,
                           std::vector<ModelPlan::Kernel>& kernels, std::vector<size_t>& kernel_of_step) {
  const std::vector<bool> backwards = steps_to_run_backwards(model, target.device);
  std::map<size_t, std::vector<size_t>> steps_of_kernel;
  for (size_t step = 0; step < backwards.size(); ++step) {
    if (backwards[step]) steps_of_kernel[kernel_of_step[step]].push_back(step);
  }
  const std::vector<std::pair<size_t, std::vector<size_t>>> wanted(steps_of_kernel.begin(), steps_of_kernel.end());
  std::vector<std::optional<ModelPlan::Kernel>> reversed(wanted.size());
  for_each_in_parallel(wanted.size(), [&](size_t index) {
    ModelPlan::Kernel kernel = kernels[wanted[index].first];
    const Problem& problem = model.steps[wanted[index].second[0]].problem;
    Candidate candidate{kernel.family, parse_config(kernel.params)};
    candidate.config.set(kBackwardsParameter, 1);
    Program program = render_program(problem, target.device, candidate);
    if (program.source == kernel.source) return;
    Compilation compilation = compile_cached(program.source, compile_target(target.device), CubinCache::of_user());
    if (!compilation.ok() || compilation.usage.handicapped()) return;
    if (target.gpu && !first_use_check(problem, {*target.gpu, target.device})(program, compilation).empty()) return;
    kernel.params = to_string(candidate.config);
    kernel.source = std::move(program.source);
    kernel.image = std::move(compilation.image);
    kernel.plan = std::move(program.plan);
    reversed[index] = std::move(kernel);
  });
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (!reversed[index]) continue;
    const bool replaces = std::ranges::count(kernel_of_step, wanted[index].first) == std::ssize(wanted[index].second);
    const size_t place = replaces ? wanted[index].first : kernels.size();
    kernels.resize(std::max(kernels.size(), place + 1));
    kernels[place] = std::move(*reversed[index]);
    for (const size_t step : wanted[index].second) kernel_of_step[step] = place;
  }
}

// The one that most elements have.
DataType usual_type(const Graph& graph, const Precision& precision) {
  std::map<DataType, double> elements = {{DataType::f32, 0}};
  for (ValueId id = 0; id < graph.size(); ++id) {
    if (is_real(graph.dtype(id))) elements[graph.dtype(id)] += static_cast<double>(graph[id].type.elements());
  }
  const DataType dtype = precision.inner.value_or(
      std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first);
  return dtype == DataType::f32 && precision.tf32_products ? DataType::tf32 : dtype;
}

}  // namespace

CompiledModel compile_model(const Graph& graph, const CompileOptions& options, CompileObserver& observer) {
  const BuildTarget target = find_target(options.search, observer);
  Precision precision = precision_for(options, target.device);
  const auto lowered = [&] {
    LoweredModel model = lower_model(graph, precision);
    for (const LoweredModel::Step& step : model.steps) {
      require_types(step.problem, target.device);
      require_fit(step.problem, target.device);
    }
    return model;
  };
  LoweredModel model = lowered();

  // The unfused graph runs first, since the sizes of its values decide which tensors a narrow type can hold.
  std::optional<Context> context;
  std::optional<EngineCheck> engine_check;
  if (target.gpu) {
    observer.stage_started("running the unfused model");
    context.emplace(*target.gpu);
    engine_check.emplace(graph, sample_inputs(graph, options.sample, options.search.seed), target.device,
                         options.search);
    precision.wide = nodes_needing_f32(graph, precision, engine_check->statistics());
    if (!precision.wide.empty()) model = lowered();
    if (const std::string text = describe_widened(graph, model, precision); !text.empty()) observer.notice(text);
    if (options.tune && is_exclusive(*target.gpu)) context.reset();  // or the search's worker could not use the GPU
  }

  const DistinctProblems distinct(model);
  std::future<std::vector<ModelPlan::Weight>> weights = std::async(std::launch::async, pack_weights, std::cref(model));
  if (options.tune && !distinct.problems.empty()) tune(distinct, options, target, context.has_value(), observer);
  observer.stage_started("loading the kernels");
  if (target.gpu && !context) context.emplace(*target.gpu);
  std::vector<ModelPlan::Kernel> kernels = choose_kernels(distinct.problems, options, target);
  std::vector<size_t> kernel_of_step = distinct.of_step;
  add_backwards_kernels(model, target, kernels, kernel_of_step);
  CompiledModel compiled = assemble(model, std::move(kernels), kernel_of_step, weights.get());
  ModelPlan& plan = compiled.plan;
  plan.recipe = recipe_of(graph, model);
  plan.dtype = usual_type(graph, precision);
  plan.gpu = target.device.name;
  plan.arch = target.device.arch;
  plan.hardware_arch = target.device.hardware_arch;
  plan.multiprocessors = target.device.multiprocessors;
  if (engine_check) {
    observer.stage_started("checking the engine");
    compiled.error = engine_check->hold(plan, model, precision, *target.gpu);
    plan.verified = true;
  }
  return compiled;
}

}  // namespace convtune
