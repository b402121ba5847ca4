#include "search/ranking.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace convtune {
namespace {

constexpr std::array<size_t, kTiers.size()> kFinalists = {4, 2, 1};
constexpr double kFinalistRatio = 1.08;

Status status_of(Verdict verdict) {
  switch (verdict) {
    case Verdict::ok:
      return Status::ok;
    case Verdict::launch_error:
      return Status::launch_error;
    case Verdict::wrong_result:
      return Status::wrong_result;
    case Verdict::timeout:
      return Status::timeout;
    case Verdict::crash:
      break;
  }
  return Status::crash;
}

// The timed trials of a tier, fastest first.
std::multimap<double, size_t> by_latency(const std::vector<Trial>& trials, Tier tier) {
  std::multimap<double, size_t> places;
  for (size_t place = 0; place < trials.size(); ++place) {
    const Trial& trial = trials[place];
    if (trial.latency_ms && in_tier(trial, tier)) places.emplace(*trial.latency_ms, place);
  }
  return places;
}

// A new time replaces the old, and so does the doubt about it.
void note_disturbance(const std::string& disturbance, std::string& note) {
  const std::string separator = "; ";
  if (const size_t old = note.find(kDisturbedNote); old != std::string::npos)
    note.erase(old == 0 ? 0 : old - separator.size());
  if (!disturbance.empty()) note.append(note.empty() ? "" : separator).append(kDisturbedNote).append(disturbance);
}

}  // namespace

void apply(const Measurement& measurement, Trial& trial) {
  trial.status = status_of(measurement.verdict);
  trial.reason = measurement.reason;
  trial.stage = Stage::none;
  trial.latency_ms.reset();
  trial.spread_ms.reset();
  note_disturbance(measurement.disturbance, trial.note);
  if (!measurement.ok()) return;
  trial.stage = measurement.probe_only ? Stage::probe : Stage::full;
  trial.latency_ms = measurement.latency_ms;
  if (!measurement.probe_only) trial.spread_ms = measurement.spread_ms;
}

std::optional<double> best_latency(const std::vector<Trial>& trials, Tier tier) {
  const auto places = by_latency(trials, tier);
  return places.empty() ? std::nullopt : std::optional(places.begin()->first);
}

std::vector<size_t> choose_finalists(const std::vector<Trial>& trials) {
  std::set<size_t> finalists;
  for (const Tier tier : kTiers) {
    const auto places = by_latency(trials, tier);
    size_t seats = kFinalists.at(static_cast<size_t>(tier));
    for (const auto& [latency_ms, place] : places) {
      if (seats-- == 0 || latency_ms > kFinalistRatio * places.begin()->first) break;
      finalists.insert(place);
    }
  }
  return {finalists.begin(), finalists.end()};
}

void sort_best_first(std::vector<Trial>& trials) {
  const auto key = [](const Trial& trial) {
    return std::tuple(failed(trial), trial.stage != Stage::final_round, trial.latency_ms.value_or(0),
                      trial.spilled_bytes > 0, trial.predicted_rank);
  };
  std::sort(trials.begin(), trials.end(), [&](const Trial& a, const Trial& b) { return key(a) < key(b); });
}

std::string total_failure(const std::vector<Trial>& trials) {
  if (trials.empty() || !std::all_of(trials.begin(), trials.end(), failed)) return "";
  // Reasons of one kind differ only in their numbers, or after their first colon.
  std::map<std::string, std::vector<const Trial*>> kinds;
  for (const Trial& trial : trials) {
    std::string kind = trial.reason.substr(0, trial.reason.find(':'));
    std::erase_if(kind, [](char letter) { return letter >= '0' && letter <= '9'; });
    kinds[kind].push_back(&trial);
  }
  const auto fewer = [](const auto& a, const auto& b) { return a.second.size() < b.second.size(); };
  const std::vector<const Trial*>& commonest = std::max_element(kinds.begin(), kinds.end(), fewer)->second;
  const Trial& example = *commonest.front();
  return fmt::format("all {} candidates failed, {} of them like trial {} ({}, {}): {}", trials.size(), commonest.size(),
                     example.id, example.family, to_string(example.status), example.reason);
}

}  // namespace convtune
