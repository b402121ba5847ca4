#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "support/integers.hpp"
#include "support/json.hpp"

namespace convtune {

using Value = std::variant<i64, std::string>;

// One point of a search space: named parameters, in the order in which they were set.
class Config {
 public:
  using Entry = std::pair<std::string, Value>;

  void set(std::string_view name, Value value);
  const Value* find(std::string_view name) const;
  // These throw BadInput if the parameter is absent or of the other kind.
  i64 number(std::string_view name) const;
  const std::string& word(std::string_view name) const;
  i64 number_or(std::string_view name, i64 absent) const;

  const std::vector<Entry>& entries() const { return entries_; }
  bool operator==(const Config&) const = default;

 private:
  std::vector<Entry> entries_;
};

// The parameter of a kernel that takes its batch at run time. Others do not have it.
inline constexpr std::string_view kDynamicParameter = "dynamic_batch";
inline bool is_dynamic(const Config& config) { return config.number_or(kDynamicParameter, 0) != 0; }

std::string to_string(const Value& value);

// "name=value,name=value", as --config takes it.
std::string to_string(const Config& config);
Config parse_config(std::string_view text);

void to_json(Json& json, const Config& config);
void from_json(const Json& json, Config& config);

}  // namespace convtune
