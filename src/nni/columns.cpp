#include "nni/columns.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "support/error.hpp"
#include "support/integers.hpp"
#include "support/json.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// With null for each NaN or Infinity outside a string.
std::string as_strict_json(std::string_view text) {
  constexpr std::array<std::string_view, 3> kNotFinite = {"NaN", "Infinity", "-Infinity"};
  std::string strict;
  bool in_string = false;
  while (!text.empty()) {
    const auto* word =
        std::find_if(kNotFinite.begin(), kNotFinite.end(), [&](std::string_view one) { return text.starts_with(one); });
    if (!in_string && word != kNotFinite.end()) {
      strict += "null";
      text.remove_prefix(word->size());
      continue;
    }
    const std::string_view piece = text.substr(0, text.front() == '\\' ? 2 : 1);
    if (piece == "\"") in_string = !in_string;
    strict += piece;
    text.remove_prefix(piece.size());
  }
  return strict;
}

// Null if it is not JSON, or so deep that copying or printing it could overflow the stack.
Json parse_python_json(std::string_view text) {
  constexpr int kDeepest = 64;
  bool too_deep = false;
  const auto keep = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    too_deep = too_deep || depth > kDeepest;
    return !too_deep;
  };
  Json json = Json::parse(as_strict_json(text), keep, /*allow_exceptions=*/false);
  return too_deep || json.is_discarded() ? Json() : json;
}

Json member(const Json& json, const char* name) { return json.contains(name) ? json.at(name) : Json(); }

std::string text_of(const Json& json) {
  if (json.is_null()) return "";
  return json.is_string() ? json.get<std::string>() : json.dump();
}

// NNI 2 and 3 have `name` or `className`; NNI 1 has `builtinTunerName`, `builtinAdvisorName` or `className`.
std::string name_of_tuner(const Json& tuner) {
  for (const char* key : {"name", "builtinTunerName", "builtinAdvisorName", "className"}) {
    if (std::string name = text_of(member(tuner, key)); !name.empty()) return name;
  }
  return "";
}

// As in the constructors of nni.algorithms.hpo, in NNI 2.10. Random, GridSearch and Batch have no direction, and PPO
// must be told its own. "GP", "GPTuner" and "nni.algorithms.hpo.gp_tuner.GPTuner" are one tuner.
std::string default_mode_of(const std::string& tuner) {
  constexpr std::array kMaximising = {
      "bohb", "dngo", "evolution", "gp", "hyperband", "metis", "networkmorphism", "pbt", "regularizedevolution",
      "smac"};
  constexpr std::array kMinimising = {"anneal", "hyperopt", "tpe", "tpe_legacy"};
  const std::string name = replace_all(lowercase(split(tuner, '.').back()), "tuner", "");
  if (std::ranges::count(kMaximising, name) > 0) return "maximize";
  return std::ranges::count(kMinimising, name) > 0 ? "minimize" : "";
}

std::string stated_mode_of(const Json& algorithm) {
  return text_of(member(member(algorithm, "classArgs"), "optimize_mode"));
}

}  // namespace

std::optional<double> metric_in(std::string_view data) {
  // The trial and NNI each encode it as JSON, so text can hold text. Every round makes it shorter.
  Json metric = parse_python_json(data);
  while (metric.is_string() || metric.is_object()) {
    metric = metric.is_string() ? parse_python_json(text_of(metric)) : member(metric, "default");
  }
  return metric.is_number() ? std::optional(metric.get<double>()) : std::nullopt;
}

std::optional<std::string> parameters_in(std::string_view data) {
  constexpr double kLargestExact = 0x1p53;
  const Json event = parse_python_json(data);
  if (event.is_null()) return std::nullopt;
  Json parameters = member(event, "parameters");
  if (!parameters.is_object()) parameters = Json::object();
  for (Json& value : parameters) {
    if (!value.is_number_float()) continue;
    const auto number = value.get<double>();
    if (number == std::round(number) && std::abs(number) <= kLargestExact) value = static_cast<i64>(number);
  }
  return parameters.dump();
}

std::string as_search_space(std::string_view parameters) {
  Json space = Json::parse(parameters);
  if (space.empty()) throw BadInput("it has no parameters");
  for (Json& value : space) value = {{"_type", "choice"}, {"_value", Json::array({value})}};
  return space.dump();
}

std::optional<NniTuner> tuner_in(std::string_view profile) {
  const Json json = parse_python_json(profile);
  if (!json.is_object()) return std::nullopt;
  // An advisor takes the tuner's place.
  const Json advisor = member(json, "advisor");
  const Json algorithm = name_of_tuner(advisor).empty() ? member(json, "tuner") : advisor;
  NniTuner tuner{name_of_tuner(algorithm), stated_mode_of(algorithm)};
  if (tuner.optimize_mode.empty()) tuner.optimize_mode = default_mode_of(tuner.name);
  if (tuner.optimize_mode.empty()) tuner.optimize_mode = stated_mode_of(member(json, "assessor"));
  return tuner;
}

}  // namespace convtune
