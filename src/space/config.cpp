#include "space/config.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

template <class Kind>
const Kind& value_of(const Config& config, std::string_view name, std::string_view kind) {
  const Kind* value = std::get_if<Kind>(config.find(name));
  if (value == nullptr) throw BadInput(fmt::format("parameter '{}' must be {}", name, kind));
  return *value;
}

}  // namespace

void Config::set(std::string_view name, Value value) {
  for (Entry& entry : entries_) {
    if (entry.first == name) {
      entry.second = std::move(value);
      return;
    }
  }
  entries_.emplace_back(name, std::move(value));
}

const Value* Config::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

i64 Config::number(std::string_view name) const { return value_of<i64>(*this, name, "a whole number"); }

i64 Config::number_or(std::string_view name, i64 absent) const { return find(name) != nullptr ? number(name) : absent; }

const std::string& Config::word(std::string_view name) const { return value_of<std::string>(*this, name, "a word"); }

std::string to_string(const Value& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

std::string to_string(const Config& config) {
  std::string text;
  for (const auto& [name, value] : config.entries()) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ",", name, to_string(value));
  }
  return text;
}

Config parse_config(std::string_view text) {
  Config config;
  for (const auto& setting : split(text, ',')) {
    if (trimmed(setting).empty()) continue;
    const auto sides = split(setting, '=');
    if (sides.size() != 2 || trimmed(sides[0]).empty() || trimmed(sides[1]).empty()) {
      throw BadInput(fmt::format("--config: '{}' is not of the form name=value", setting));
    }
    const std::string word(trimmed(sides[1]));
    const std::optional<i64> number = parse_integer(word);
    config.set(trimmed(sides[0]), number ? Value(*number) : Value(word));
  }
  return config;
}

void to_json(Json& json, const Config& config) {
  json = Json::object();
  for (const Config::Entry& entry : config.entries()) {
    json[entry.first] = std::visit([](const auto& held) { return Json(held); }, entry.second);
  }
}

void from_json(const Json& json, Config& config) {
  config = {};
  for (const auto& item : json.items()) {
    const Json& value = item.value();
    config.set(item.key(), value.is_string() ? Value(value.get<std::string>()) : Value(value.get<i64>()));
  }
}

}  // namespace convtune
