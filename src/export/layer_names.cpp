#include "export/layer_names.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "export/buckets.hpp"

namespace convtune {

void drop_former_names(const Database& database, std::vector<Subject>& subjects) {
  const std::map<std::string, std::set<std::string>> latest = database.latest_namings();
  BucketSets sets(database, {});
  for (Subject& subject : subjects) {
    if (subject.layers.empty()) continue;
    std::set<std::string> keys = {canonical_key(subject.problem)};
    if (sets.is_bucket(subject)) {
      for (const auto& [batch, trial] : sets.winners(subject)) {
        keys.insert(canonical_key(subject.problem.with_batch(batch)));
      }
    }
    std::erase_if(subject.layers, [&](const std::string& name) {
      const auto meant = latest.find(name);
      return meant != latest.end() &&
             std::ranges::none_of(keys, [&](const std::string& key) { return meant->second.contains(key); });
    });
  }
}

std::vector<Subject> joined_by_id(const std::vector<Subject>& subjects) {
  std::vector<Subject> joined;
  std::map<i64, size_t> places;
  std::set<std::pair<i64, std::string>> named;
  for (const Subject& subject : subjects) {
    const auto [place, is_new] = places.try_emplace(subject.id, joined.size());
    if (is_new) joined.push_back({subject.id, subject.problem, {}, subject.device});
    for (const std::string& name : subject.layers) {
      if (named.emplace(subject.id, name).second) joined[place->second].layers.push_back(name);
    }
  }
  return joined;
}

std::vector<std::string> names_or_blank(const Subject& subject) {
  return subject.layers.empty() ? std::vector<std::string>{""} : subject.layers;
}

std::vector<Layer> layers_of(const std::vector<Subject>& subjects) {
  std::vector<Layer> layers;
  std::map<std::string, std::set<std::string>> names_by_problem;
  for (const Subject& subject : subjects) {
    std::set<std::string>& names = names_by_problem[canonical_key(subject.problem)];
    for (const std::string& name : names_or_blank(subject)) {
      if (names.insert(name).second) layers.push_back({name, subject.problem});
    }
  }
  return layers;
}

}  // namespace convtune
