#pragma once

#include <exception>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace convtune {

// Keys keep the order in which they were written. Only files that build or read JSON include <nlohmann/json.hpp>,
// which takes seconds to compile.
using Json = nlohmann::ordered_json;

// What a Json::exception says, without the library's "[json.exception.kind.number] ".
inline std::string_view json_complaint(const std::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find(' ') + 1);
}

}  // namespace convtune
