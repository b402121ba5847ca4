#include "search/model_strategy.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <string_view>
#include <utility>

namespace convtune {
namespace {

// Predictions rank one family's configurations better than they rank families, so any family this near gets a few.
constexpr double kCompetitiveRatio = 1.4;
constexpr size_t kFewestForCompetitors = 3;
constexpr size_t kLeaders = 3;
constexpr double kLeaderRatio = 1.15;
// Refining starts with one part in this many of the first round pending, so that the compilers do not stand idle.
constexpr size_t kPendingParts = 4;

}  // namespace

Quotas measuring_quotas(i64 topk) {
  const auto share = [&](i64 of_32) { return static_cast<size_t>(ceil_div(topk * of_32, 32)); };
  return {.any = share(32),
          .plain = share(5),
          .portable = share(2),
          .any_neighbours = share(18),
          .plain_neighbours = share(3)};
}

Quotas offline_quotas(i64 topk) { return {.any = static_cast<size_t>(topk), .plain = 2, .portable = 1}; }

ModelStrategy::ModelStrategy(const std::vector<Candidate>& candidates, const Quotas& quotas,
                             const std::vector<size_t>& inherited, const std::vector<size_t>& shipped)
    : candidates_(candidates), quotas_(quotas), chosen_(candidates.size()) {
  take_in_turn({shipped}, shipped.size());
  choose_first_round(inherited);
  first_round_size_ = unproposed_.size();
}

void ModelStrategy::choose_first_round(const Queue& inherited) {
  // First what even the smallest budget should hold: the best of each tier, proven winners, and the best of each
  // family.
  for (const Tier tier : kTiers) take_in_turn(family_queues(tier, kCompetitiveRatio), 1);
  take_in_turn({inherited}, inherited.size());
  const std::vector<Queue> families = family_queues(Tier::any, std::numeric_limits<double>::infinity());
  take_in_turn(families, families.size());

  take_in_turn(family_queues(Tier::plain, kCompetitiveRatio), quotas_.plain);
  take_in_turn(family_queues(Tier::portable, kCompetitiveRatio), quotas_.portable);
  const std::vector<Queue> competitors = family_queues(Tier::any, kCompetitiveRatio);
  take_in_turn(competitors, std::min(quotas_.any, kFewestForCompetitors * competitors.size()));
  Queue everything(candidates_.size());
  std::iota(everything.begin(), everything.end(), 0);
  take_in_turn({everything}, quotas_.any);
}

std::vector<size_t> ModelStrategy::propose(const std::vector<Timing>& timings, size_t pending) {
  if (!refined_ && !timings.empty() && pending <= first_round_size_ / kPendingParts) {
    refined_ = true;
    take_in_turn(neighbour_queues(Tier::any, timings), quotas_.any_neighbours);
    take_in_turn(neighbour_queues(Tier::plain, timings), quotas_.plain_neighbours);
  }
  return std::exchange(unproposed_, {});
}

size_t ModelStrategy::still_to_propose() const {
  const size_t untried = std::count(chosen_.begin(), chosen_.end(), false);
  return unproposed_.size() + (refined_ ? 0 : std::min(untried, quotas_.any_neighbours + quotas_.plain_neighbours));
}

std::vector<ModelStrategy::Queue> ModelStrategy::family_queues(Tier tier, double ratio) const {
  std::vector<Queue> queues;
  std::map<std::string_view, size_t> queue_of;
  for (size_t index = 0; index < candidates_.size(); ++index) {
    const Candidate& candidate = candidates_[index];
    if (!in_tier(candidate, tier)) continue;
    if (!queue_of.contains(candidate.family)) {
      if (!queues.empty() && candidate.predicted_us > ratio * candidates_[queues[0][0]].predicted_us) continue;
      queue_of[candidate.family] = queues.size();
      queues.emplace_back();
    }
    queues[queue_of[candidate.family]].push_back(index);
  }
  return queues;
}

std::vector<ModelStrategy::Queue> ModelStrategy::neighbour_queues(Tier tier, std::vector<Timing> timings) const {
  std::erase_if(timings, [&](const Timing& timing) { return !in_tier(candidates_[timing.candidate], tier); });
  std::sort(timings.begin(), timings.end(),
            [](const Timing& a, const Timing& b) { return a.latency_ms < b.latency_ms; });
  std::vector<Queue> queues;
  for (const Timing& timing : timings) {
    if (queues.size() == kLeaders || timing.latency_ms > kLeaderRatio * timings.front().latency_ms) break;
    const Candidate& leader = candidates_[timing.candidate];
    std::multimap<size_t, size_t> by_distance;  // equals stay in predicted order
    for (size_t index = 0; index < candidates_.size(); ++index) {
      const Candidate& other = candidates_[index];
      if (chosen_[index] || other.family != leader.family || !in_tier(other, tier)) continue;
      by_distance.emplace(differing_parameters(leader.config, other.config), index);
    }
    Queue& queue = queues.emplace_back();
    for (const auto& neighbour : by_distance) queue.push_back(neighbour.second);
  }
  return queues;
}

void ModelStrategy::take_in_turn(const std::vector<Queue>& queues, size_t count) {
  std::set<size_t> met;
  for (size_t place = 0; place < candidates_.size() && met.size() < count; ++place) {
    for (const Queue& queue : queues) {
      if (place >= queue.size() || met.size() == count) continue;
      const size_t index = queue[place];
      met.insert(index);
      if (!chosen_[index]) unproposed_.push_back(index);
      chosen_[index] = true;
    }
  }
}

}  // namespace convtune
