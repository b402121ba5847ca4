#include "store/trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "support/error.hpp"

namespace convtune {
namespace {

// Databases hold these names, so they never change.
constexpr std::array<std::string_view, 7> kStatusNames = {"ok",           "unmeasured", "compile_error", "launch_error",
                                                          "wrong_result", "crash",      "timeout"};
constexpr std::array<std::string_view, 4> kStageNames = {"none", "probe", "full", "final_round"};

template <class Enum, class Names>
Enum parse(const Names& names, std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw Error(fmt::format("'{}' is not a trial's status or stage", name));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string_view to_string(Status status) { return kStatusNames.at(static_cast<size_t>(status)); }
std::string_view to_string(Stage stage) { return kStageNames.at(static_cast<size_t>(stage)); }
Status parse_status(std::string_view name) { return parse<Status>(kStatusNames, name); }
Stage parse_stage(std::string_view name) { return parse<Stage>(kStageNames, name); }

Config parameters_with_family(const std::string& family, const Config& config) {
  Config parameters = config;
  parameters.set(kFamilyParameter, family);
  return parameters;
}

Config without_parameter(const Config& parameters, std::string_view name) {
  Config config;
  for (const Config::Entry& entry : parameters.entries()) {
    if (entry.first != name) config.set(entry.first, entry.second);
  }
  return config;
}

}  // namespace convtune
