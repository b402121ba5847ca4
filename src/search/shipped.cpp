#include "search/shipped.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "codegen/compiler.hpp"
#include "space/recipe.hpp"
#include "support/resources.hpp"

namespace convtune {
namespace {

struct ShippedRow {
  Problem problem;
  std::string gpu;
  Shipped shipped;
};

std::vector<ShippedRow> read_shipped_rows() {
  std::vector<ShippedRow> rows;
  for (const std::string& path : resources_under("configs/tuned")) {
    for (const Json& json : Json::parse(resource(path))) {
      ShippedRow row{json.at("problem").get<Problem>(), json.at("gpu").get<std::string>(), {}};
      row.shipped.origin = row.gpu + " with " + json.at("compiler").get<std::string>();
      for (const Json& winner : json.at("winners")) {
        Trial& trial = row.shipped.winners.emplace_back();
        trial.family = winner.at("family").get<std::string>();
        trial.config = parse_config(winner.at("config").get<std::string>());
        trial.plain = winner.at("plain").get<bool>();
      }
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

const std::vector<ShippedRow>& shipped_rows() {
  static const std::vector<ShippedRow> rows = read_shipped_rows();
  return rows;
}

}  // namespace

Shipped shipped_for(const Problem& problem, const Device& device) {
  Problem layer = problem;
  if (layer.as<ProductProblem>() != nullptr) layer.product().constant_weights = false;
  for (const ShippedRow& row : shipped_rows()) {
    if (row.problem == layer && row.gpu == device.name) return row.shipped;
  }
  return {};
}

std::string shipped_but_unbuildable(const Problem& problem, const Device& device, bool plain_only) {
  const Shipped shipped = shipped_for(problem, device);
  if (shipped.winners.empty()) return "";
  const Trial& winner = plain_only ? shipped.winners.back() : shipped.winners.front();
  const std::string_view reason = compiler_refusal(
      problem, device, {.family = winner.family, .config = winner.config, .plain = plain_only && winner.plain});
  if (reason.empty()) return "";
  return fmt::format("{} cannot build the shipped winner: {}", compiler_version(), reason);
}

std::vector<TunedProblem> all_shipped(const Device& device) {
  std::vector<TunedProblem> tuned;
  for (const ShippedRow& row : shipped_rows()) {
    if (row.gpu == device.name) tuned.push_back({row.problem, row.shipped.winners.at(0)});
  }
  return tuned;
}

}  // namespace convtune
