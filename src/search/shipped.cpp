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

}  // namespace

Shipped shipped_for(const Problem& problem, const Device& device) {
  Shipped shipped;
  for (const std::string& path : resources_under("configs/tuned")) {
    const Json row = row_of(problem, resource(path));
    if (row.is_null() || row.at("gpu").get<std::string>() != device.name) continue;
    shipped.origin = device.name + " with " + row.at("compiler").get<std::string>();
    for (const Json& winner : row.at("winners")) {
      Trial& trial = shipped.winners.emplace_back();
      trial.family = winner.at("family").get<std::string>();
      trial.config = parse_config(winner.at("config").get<std::string>());
    }
  }
  return shipped;
}

}  // namespace convtune
