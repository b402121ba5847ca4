#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "support/json.hpp"

namespace convtune {

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

// Layers' names and compilers' messages need not be UTF-8, which `dump` would refuse. An indent of -1 gives one line.
inline std::string dump_any_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace convtune
