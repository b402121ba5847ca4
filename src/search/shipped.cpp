#include "search/shipped.hpp"

#include <nlohmann/json.hpp>

#include "support/resources.hpp"

namespace convtune {
namespace {

// Each row is one line that starts with its problem, so only that line need be parsed. Null if there is none.
Json row_of(const Problem& problem, std::string_view file) {
  const size_t start = file.find("{\"problem\":" + Json(problem).dump());
  if (start == std::string_view::npos) return {};
  const size_t last_brace = file.rfind('}', file.find('\n', start));
  return Json::parse(file.substr(start, last_brace + 1 - start));
}

Trial shipped_trial(const Json& winner) {
  Trial trial;
  trial.family = winner.at("family").get<std::string>();
  trial.config = parse_config(winner.at("config").get<std::string>());
  return trial;
}

}  // namespace

Shipped shipped_for(const Problem& problem, const Device& device) {
  Shipped shipped;
  for (const std::string& path : resources_under("configs/tuned")) {
    const Json row = row_of(problem, resource(path));
    if (row.is_null() || row.at("gpu").get<std::string>() != device.name) continue;
    shipped.origin = device.name + " with " + row.at("compiler").get<std::string>();
    for (const Json& winner : row.at("winners")) shipped.winners.push_back(shipped_trial(winner));
  }
  return shipped;
}

std::vector<TunedProblem> all_shipped(const Device& device) {
  std::vector<TunedProblem> tuned;
  for (const std::string& path : resources_under("configs/tuned")) {
    for (const Json& row : Json::parse(resource(path))) {
      if (row.at("gpu").get<std::string>() != device.name) continue;
      tuned.push_back({row.at("problem").get<Problem>(), shipped_trial(row.at("winners").at(0))});
    }
  }
  return tuned;
}

}  // namespace convtune
