#include "compile/size_choices.hpp"

#include <algorithm>
#include <set>

#include "compile/alternatives.hpp"
#include "engine/timing.hpp"
#include "space/recipe.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

// Kernels are timed only briefly here, and with warm caches.
constexpr double kAlternativeHandicap = 1.02;
constexpr double kShortestUs = 0.5;  // the events' resolution

size_t first_step_of(const StepKernels& kernels, size_t kernel) {
  return std::ranges::find(kernels.of_step, kernel) - kernels.of_step.begin();
}

// Nothing, unless it passes its check and needs no tensor that its rival lacks.
std::optional<ModelPlan::Kernel> built_alternative(Alternative alternative, const ModelPlan::Kernel& rival,
                                                   const ProgramCheck& check, const KernelSupply& supply) {
  const Device& device = supply.target().device;
  Candidate& candidate = alternative.candidate;
  if (parse_config(rival.params).find(kBackwardsParameter) != nullptr) candidate.config.set(kBackwardsParameter, 1);
  const Choice choice{.params = to_string(parameters_with_family(candidate.family, candidate.config)), .origin = ""};
  Selected kernel = compiled(choice, render_program(alternative.problem, device, candidate), device, supply.compiler());
  std::set<Buffer> needed = buffers_used(kernel.program.plan);
  needed.erase(Buffer::workspace);
  if (kernel.compilation.usage.handicapped() || !std::ranges::includes(buffers_used(rival.plan), needed) ||
      !defect_of(kernel, check).empty())
    return std::nullopt;
  return planned_kernel(std::move(kernel), alternative.problem, fixed_problem(alternative.problem, alternative.aim),
                        device);
}

// By kernel.
std::map<size_t, std::vector<TimeAtSizes>> time_choices(const ModelPlan& plan, const StepKernels& kernels,
                                                        const KernelChoices& choices,
                                                        const std::vector<SizeValues>& sizes, int gpu) {
  std::vector<StepWithKernel> calls;
  for (const auto& [rival, its_choices] : choices) {
    for (const ModelPlan::Choice& choice : its_choices) calls.push_back({first_step_of(kernels, rival), choice.kernel});
  }
  Engine engine(plan, gpu);
  std::map<size_t, std::vector<TimeAtSizes>> times;
  for (const SizeValues& values : sizes) {
    RunSizes in_order = sizes_at(plan.varying.ranges, &ModelPlan::Range::typical);
    for (NamedSize& size : in_order) size.value = values.find(size.name)->second;
    const std::vector<double> ms = time_kernels(engine, in_order, calls);
    for (size_t index = 0; index < calls.size(); ++index)
      times[calls[index].kernel].push_back({named_sizes(values), std::max(1e3 * ms[index], kShortestUs)});
  }
  return times;
}

// Gives each step the kernel that is cheapest at the profile's own sizes, and drops those that none can pick.
KernelChoices keep_chosen(StepKernels& kernels, const KernelChoices& choices, const RunSizes& own_sizes) {
  StepKernels kept;
  std::map<size_t, size_t> places;
  const auto keep = [&](size_t kernel) {
    const auto [entry, is_new] = places.emplace(kernel, kept.kernels.size());
    if (is_new) kept.kernels.push_back(std::move(kernels.kernels[kernel]));
    return entry->second;
  };
  KernelChoices renumbered;
  for (const size_t own : kernels.of_step) {
    const auto found = choices.find(own);
    std::vector<ModelPlan::Choice> its_choices =
        found != choices.end() ? found->second : std::vector<ModelPlan::Choice>{{own}};
    for (ModelPlan::Choice& choice : its_choices) choice.kernel = keep(choice.kernel);
    kept.of_step.push_back(cheapest_kernel(its_choices, own_sizes));
    if (its_choices.size() > 1) renumbered[kept.of_step.back()] = std::move(its_choices);
  }
  kernels = std::move(kept);
  return renumbered;
}

}  // namespace

std::vector<ModelPlan::Choice> useful_choices(const std::vector<TimedKernel>& timed) {
  std::vector<ModelPlan::Choice> choices;
  for (auto [kernel, tiles, times] : timed) {
    for (TimeAtSizes& time : times) time.us *= choices.empty() ? 1 : kAlternativeHandicap;
    choices.push_back({kernel, fit_wave_time(tiles, times)});
  }
  std::set<size_t> winners;
  for (const TimeAtSizes& time : timed.at(0).times) winners.insert(cheapest_kernel(choices, time.sizes));
  std::erase_if(choices, [&](const ModelPlan::Choice& choice) { return !winners.contains(choice.kernel); });
  return choices;
}

KernelChoices add_alternatives(const LoweredModel& model, StepKernels& kernels, const std::vector<SizeValues>& sizes,
                               KernelSupply& supply) {
  const Results* results = supply.results();
  const std::vector<Alternative> alternatives =
      promising_alternatives(model, kernels, sizes, results, supply.target().device);
  std::vector<std::optional<ModelPlan::Kernel>> built(alternatives.size());
  for_each_in_parallel(
      built.size(),
      [&](size_t index) {
        const size_t rival = alternatives[index].rival;
        const ProgramCheck check = supply.check_for(model.steps[first_step_of(kernels, rival)].problem, model);
        built[index] = built_alternative(alternatives[index], kernels.kernels[rival], check, supply);
      },
      supply.threads());
  KernelChoices choices;
  for (size_t index = 0; index < built.size(); ++index) {
    if (!built[index]) continue;
    const size_t rival = alternatives[index].rival;
    choices.try_emplace(rival, std::vector<ModelPlan::Choice>{{rival}})
        .first->second.push_back({kernels.kernels.size()});
    kernels.kernels.push_back(std::move(*built[index]));
  }
  return choices;
}

KernelChoices timed_choices(const LoweredModel& model, StepKernels& kernels, KernelChoices choices,
                            const std::vector<ModelPlan::Weight>& weights, const std::vector<SizeValues>& sizes,
                            const BuildTarget& target) {
  if (choices.empty()) return {};
  const Device& device = target.device;
  const ModelPlan plan = assemble(model, kernels.kernels, kernels.of_step, weights, device, choices).plan;
  const auto times = time_choices(plan, kernels, choices, sizes, target.gpu.value());
  for (auto& [rival, its_choices] : choices) {
    std::vector<TimedKernel> timed;
    for (const auto& [kernel, cost] : its_choices)
      timed.push_back({kernel, Tiles(kernels.kernels[kernel].plan, device), times.at(kernel)});
    its_choices = useful_choices(timed);
  }
  return keep_chosen(kernels, choices, named_sizes(sizes.at(0)));
}

}  // namespace convtune
