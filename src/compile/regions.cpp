#include "compile/regions.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

#include "problem/tensors.hpp"
#include "support/hash.hpp"

namespace convtune {
namespace {

// A union-find over the steps of both lowerings, the second's numbered after the first's.
class Differences {
 public:
  Differences(const LoweredModel& fused, const LoweredModel& unfused) : models_{&fused, &unfused} {
    std::map<std::pair<std::string, std::vector<ValueId>>, std::vector<size_t>> unmatched;
    for (size_t side = 0; side < 2; ++side) {
      for (const LoweredModel::Step& step : models_.at(side)->steps) {
        std::vector<size_t>& alike = unmatched[{keys_.emplace_back(canonical_key(step.problem)), step.covered}];
        if (side == 1 && !alike.empty() && alike.back() < fused.steps.size()) {
          alike.pop_back();
        } else {
          alike.push_back(keys_.size() - 1);
        }
      }
    }
    for (const auto& [what, steps] : unmatched) {
      for (const size_t step : steps) parents_[step] = step;
    }
    for (const auto& [step, parent] : parents_) {
      for (const ValueId value : step_at(step).covered) join(step, covering_.try_emplace(value, step).first->second);
    }
    for (size_t side = 0; side < 2; ++side) join_copies(side);
  }

  // The step that stands for all that compute these values, if they differ.
  std::optional<size_t> join_values(const std::vector<ValueId>& values) {
    std::optional<size_t> first;
    for (const ValueId value : values) {
      if (!covering_.contains(value)) continue;
      join(covering_.at(value), *(first = first.value_or(covering_.at(value))));
    }
    return first;
  }

  size_t root_of(size_t step) {
    while (parents_.at(step) != step) step = parents_.at(step) = parents_.at(parents_.at(step));
    return step;
  }

  void add_steps(std::map<size_t, FusedRegion>& by_root) {
    const size_t count = models_[0]->steps.size();
    for (const auto& [step, parent] : parents_) {
      const auto region = by_root.find(root_of(step));
      if (region == by_root.end()) continue;
      step < count ? region->second.fused_steps.push_back(step) : region->second.unfused_steps.push_back(step - count);
      region->second.key += (step < count ? "+" : "-") + keys_[step];
    }
  }

 private:
  const LoweredModel::Step& step_at(size_t step) const {
    const size_t count = models_[0]->steps.size();
    return step < count ? models_[0]->steps[step] : models_[1]->steps[step - count];
  }

  void join(size_t one, size_t other) { parents_.at(root_of(one)) = root_of(other); }

  // A step that computes none of the model's values, such as a change of layout, goes with a differing step that reads
  // its result, or else with one that wrote its input.
  void join_copies(size_t side) {
    std::map<size_t, size_t> writers;  // by storage
    std::map<size_t, size_t> neighbours;
    std::set<size_t> read;
    for (const auto& [step, parent] : parents_) {
      if ((step < models_[0]->steps.size()) != (side == 0)) continue;
      for (const TensorInfo& tensor : tensors_of(step_at(step).problem)) {
        const size_t storage = step_at(step).buffers.at(buffer_named(tensor.argument)).storage;
        if (tensor.is_output) {
          writers[storage] = step;
        } else if (const auto writer = writers.find(storage); writer != writers.end()) {
          neighbours.try_emplace(step, writer->second);
          if (read.insert(writer->second).second) neighbours[writer->second] = step;
        }
      }
    }
    for (const auto& [step, neighbour] : neighbours) {
      if (step_at(step).covered.empty()) join(step, neighbour);
    }
  }

  std::array<const LoweredModel*, 2> models_;
  std::vector<std::string> keys_;
  std::map<size_t, size_t> parents_;    // of the steps that differ
  std::map<ValueId, size_t> covering_;  // one of those steps for each value that they compute
};

}  // namespace

std::vector<FusedRegion> differing_regions(const LoweredModel& fused, const LoweredModel& unfused) {
  std::set<FusionSite> shared;
  for (const MadeFusion& fusion : unfused.fusions) shared.insert(fusion.site);
  Differences differences(fused, unfused);
  std::vector<std::pair<FusionSite, size_t>> sites;
  for (const MadeFusion& fusion : fused.fusions) {
    if (shared.contains(fusion.site)) continue;
    if (const std::optional<size_t> step = differences.join_values(fusion.values))
      sites.emplace_back(fusion.site, *step);
  }
  std::map<size_t, FusedRegion> places;
  for (const auto& [site, step] : sites) places[differences.root_of(step)].sites.push_back(site);
  differences.add_steps(places);

  std::vector<FusedRegion> regions;
  for (const auto& [root, place] : places) {
    if (place.fused_steps.empty() || place.unfused_steps.empty()) continue;
    const std::string key = hash_hex(place.key);
    auto region = std::ranges::find(regions, key, &FusedRegion::key);
    if (region == regions.end()) region = regions.insert(region, {key});
    region->sites.insert(region->sites.end(), place.sites.begin(), place.sites.end());
    region->fused_steps.insert(region->fused_steps.end(), place.fused_steps.begin(), place.fused_steps.end());
    region->unfused_steps.insert(region->unfused_steps.end(), place.unfused_steps.begin(), place.unfused_steps.end());
  }
  return regions;
}

}  // namespace convtune
