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

// A family that is predicted this near to a tier's best shares that tier's first round.
constexpr double kCompetitiveRatio = 1.4;
constexpr double kSparingFamilyRatio = 1.6;
// Little is left to gain this near to the roofline, given the time that any kernel takes to start and to finish.
constexpr double kGoodEnoughRatio = 1.15;
constexpr double kRampUs = 3.5;
constexpr double kNever = std::numeric_limits<double>::infinity();

}  // namespace

Quotas measuring_quotas(i64 topk) {
  const auto share = [&](i64 of_10) { return static_cast<size_t>(ceil_div(topk * of_10, 10)); };
  return {.any = share(10),
          .plain = share(3),
          .portable = share(2),
          .inherited = share(2),
          .refinements = share(9),
          .persistence = share(30)};
}

Quotas sparing_quotas(i64 topk) {
  const auto first = static_cast<size_t>(std::max<i64>(topk, 3));
  const auto later = static_cast<size_t>(std::max<i64>(topk - 2, 0));
  return {.any = first,
          .inherited = measuring_quotas(topk).inherited,
          .refinements = later,
          .persistence = later,
          .timings_first = first - 1,
          .family_ratio = kSparingFamilyRatio};
}

Quotas offline_quotas(i64 topk) { return {.any = static_cast<size_t>(topk), .plain = 2, .portable = 1}; }

ModelStrategy::ModelStrategy(const std::vector<Candidate>& candidates, const Quotas& quotas,
                             const StrategyOptions& options)
    : candidates_(candidates),
      quotas_(quotas),
      at_once_(options.at_once),
      good_enough_ms_(kGoodEnoughRatio * (options.roofline_us + kRampUs) / 1e3),
      chosen_(candidates.size()),
      surrogate_(candidates) {
  take_in_turn({options.shipped}, options.shipped.size());
  choose_first_round(options.inherited);
}

void ModelStrategy::choose_first_round(const Queue& inherited) {
  // First what even the smallest budget should hold: the best of each tier, proven winners, and the best of each
  // family.
  for (const Tier tier : kTiers) take_in_turn(family_queues(tier, kCompetitiveRatio), 1);
  take_in_turn({inherited}, quotas_.inherited);
  const std::vector<Queue> families = family_queues(Tier::any, quotas_.family_ratio);
  take_in_turn(families, families.size());

  take_in_turn(family_queues(Tier::plain, kCompetitiveRatio), quotas_.plain);
  take_in_turn(family_queues(Tier::portable, kCompetitiveRatio), quotas_.portable);
  Queue everything(candidates_.size());
  std::iota(everything.begin(), everything.end(), 0);
  take_in_turn({everything}, quotas_.any);
}

std::vector<size_t> ModelStrategy::propose(const std::vector<Timing>& timings, size_t pending) {
  for (const Timing& timing : timings) leader_ms_ = std::min(leader_ms_.value_or(kNever), timing.latency_ms);
  // Each refinement waits until a compiler is free for it, so as to know as many times as it can.
  const bool is_early = timings.size() < quotas_.timings_first && pending + unproposed_.size() > 0;
  while (!is_early && refinements_left() > 0 && pending + unproposed_.size() < at_once_) {
    // Far from the roofline the predictions are least sure, so even their worst verdicts are put to the test.
    const std::optional<size_t> next =
        most_hopeful(timings, is_far_from_roofline() ? kNever : leader_ms_.value_or(kNever));
    if (!next) break;
    take(*next);
    ++refined_;
  }
  if (pending == 0 && unproposed_.empty()) quotas_.refinements = quotas_.persistence = 0;
  return std::exchange(unproposed_, {});
}

size_t ModelStrategy::refinements_left() const {
  const size_t most = quotas_.refinements + (is_far_from_roofline() ? quotas_.persistence : 0);
  return most - std::min(most, refined_);
}

std::optional<size_t> ModelStrategy::most_hopeful(const std::vector<Timing>& timings, double least_ms) {
  for (; expected_ < taken_.size(); ++expected_) surrogate_.expect(taken_[expected_]);
  for (; learnt_ < timings.size(); ++learnt_) surrogate_.learn(timings[learnt_].candidate, timings[learnt_].latency_ms);
  std::optional<size_t> best;
  for (size_t index = 0; index < candidates_.size(); ++index) {
    const double hope_ms = surrogate_.hope_ms(index);
    if (chosen_[index] || hope_ms >= least_ms) continue;
    least_ms = hope_ms;
    best = index;
  }
  return best;
}

size_t ModelStrategy::still_to_propose() const {
  const size_t untried = std::count(chosen_.begin(), chosen_.end(), false);
  return unproposed_.size() + std::min(untried, refinements_left());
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

void ModelStrategy::take_in_turn(const std::vector<Queue>& queues, size_t count) {
  std::set<size_t> met;
  for (size_t place = 0; place < candidates_.size() && met.size() < count; ++place) {
    for (const Queue& queue : queues) {
      if (place >= queue.size() || met.size() == count) continue;
      met.insert(queue[place]);
      take(queue[place]);
    }
  }
}

void ModelStrategy::take(size_t candidate) {
  if (chosen_[candidate]) return;
  chosen_[candidate] = true;
  unproposed_.push_back(candidate);
  taken_.push_back(candidate);
}

}  // namespace convtune
