#include "search/tasks.hpp"

#include <algorithm>
#include <utility>

#include "search/candidates.hpp"
#include "search/old_leaders.hpp"
#include "search/shipped.hpp"
#include "search/warm_start.hpp"
#include "support/error.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

// The places of those shipped winners that are valid and allowed.
std::vector<size_t> admit_shipped(Task& task, const Device& device, const SearchOptions& options) {
  if (options.no_shipped || options.strategy != "model") return {};
  const Shipped shipped = shipped_for(task.problem, device);
  std::vector<size_t> places = inherit(shipped.winners, task.problem, device, options.space, task.candidates);
  if (!places.empty()) task.shipped_origin = shipped.origin;
  task.shipped_refusal = shipped_but_unbuildable(task.problem, device, options.space.plain_only);
  return places;
}

// Those of the old leaders, then of the shipped winners.
std::vector<size_t> first_places(Task& task, const Device& device, const SearchOptions& options, bool measuring) {
  std::vector<size_t> places = task.old_places;
  for (const size_t place : admit_shipped(task, device, options)) {
    if (std::ranges::count(places, place) == 0) places.push_back(place);
  }
  // Among unmeasured trials, the first in the order of the candidates wins.
  return measuring ? places : promote(places, task.candidates);
}

}  // namespace

void list_spaces(std::vector<Task>& tasks, const Device& device, const SpaceOptions& options, size_t threads) {
  const auto list = [&](size_t index) {
    Task& task = tasks[index];
    if (!task.is_finished()) task.candidates = list_candidates(task.problem, device, options);
  };
  for_each_in_parallel(tasks.size(), list, threads);
}

void admit_old_leaders(std::vector<Task>& tasks, const Device& device, const SearchOptions& options) {
  std::string refusal;
  for (size_t index = 0; index < tasks.size(); ++index) {
    Task& task = tasks[index];
    if (task.is_finished()) continue;
    Admission admission = admit_leaders(options.old_leaders[index], options.topk_or_default(true), task.problem, device,
                                        options.space, task.candidates);
    task.old_places = std::move(admission.places);
    if (refusal.empty()) refusal = std::move(admission.refusal);
  }
  const auto is_served = [](const Task& task) { return task.is_finished() || !task.old_places.empty(); };
  if (refusal.empty() || std::ranges::any_of(tasks, is_served)) return;
  throw BadInput("--from holds no configuration that can be tried. Of its best: " + refusal);
}

void make_strategies(std::vector<Task>& tasks, const Device& device, const SearchOptions& options,
                     const Database& database, bool measuring, size_t compilers) {
  const bool inherits = measuring && options.strategy == "model";
  const std::vector<Subject> stored = inherits ? database.subjects() : std::vector<Subject>();
  for (Task& task : tasks) {
    if (task.is_finished()) continue;
    const std::vector<Trial> winners =
        similar_winners(database, stored, task.problem, device, options.regime, options.space.dynamic_batch);
    const std::vector<size_t> shipped = first_places(task, device, options, measuring);
    task.strategy = make_strategy(options.strategy, task.candidates,
                                  {.topk = measuring && task.topk ? *task.topk : options.topk_or_default(measuring),
                                   .measuring = measuring,
                                   .has_budget = options.trials || options.time_limit_s,
                                   .is_one_of_many = task.topk.has_value(),
                                   .seed = options.seed,
                                   .at_once = compilers,
                                   .roofline_us = roofline_us(task.problem, device),
                                   .inherited = inherit(winners, task.problem, device, options.space, task.candidates),
                                   .shipped = shipped});
  }
}

}  // namespace convtune
