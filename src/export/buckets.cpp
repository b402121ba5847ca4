#include "export/buckets.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "store/hints.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

bool in_one_set(const Subject& one, const Subject& other) {
  Problem resized = one.problem;
  resized.batch = other.problem.batch;
  return resized == other.problem && one.device.name == other.device.name;
}

template <class Item>
bool contains(const std::vector<Item>& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

}  // namespace

std::vector<Bucket> load_buckets(const Database& database, const Subject& subject, const TrialFilter& filter,
                                 const std::vector<i64>& batches) {
  if (!batches.empty()) require_dynamic_batch(subject.problem);
  TrialFilter dynamic = filter;
  dynamic.dynamic_only = true;
  std::map<i64, Trial> winners;
  for (const Subject& other : database.subjects()) {
    const i64 batch = other.problem.batch;
    if (!in_one_set(subject, other) || !(batches.empty() || contains(batches, batch))) continue;
    if (std::optional<Trial> winner = database.winner(other.id, dynamic)) winners[batch] = std::move(*winner);
  }
  for (const i64 batch : batches) {
    if (winners.contains(batch)) continue;
    throw BadInput(
        fmt::format("--batches names {0}, for which no such dynamic kernel is stored.\n"
                    "To look for one, run: {1} --batches {0}",
                    batch, command_on(database.path(), "search " + to_flags(subject.problem))));
  }
  std::vector<Bucket> buckets;
  buckets.reserve(winners.size());
  for (const auto& [batch, trial] : winners) buckets.push_back({trial, database.kept_program(trial.id).value()});
  return buckets;
}

std::vector<Subject> without_smaller_buckets(const Database& database, std::vector<Subject> subjects,
                                             const std::vector<i64>& batches) {
  const std::vector<Subject> all = subjects;
  const auto is_bucket = [&](const Subject& subject) {
    return database.winner(subject.id, {.family = "", .dynamic_only = true}).has_value();
  };
  const auto standing = [&](const Subject& subject) {
    return std::pair(contains(batches, subject.problem.batch), subject.problem.batch);
  };
  std::erase_if(subjects, [&](const Subject& subject) {
    return std::any_of(all.begin(), all.end(), [&](const Subject& other) {
      const auto is_shared = [&](const std::string& layer) { return contains(other.layers, layer); };
      return in_one_set(subject, other) && standing(other) > standing(subject) &&
             std::all_of(subject.layers.begin(), subject.layers.end(), is_shared) && is_bucket(subject) &&
             is_bucket(other);
    });
  });
  return subjects;
}

}  // namespace convtune
