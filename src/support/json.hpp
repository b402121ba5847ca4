#pragma once

#include <nlohmann/json_fwd.hpp>

namespace convtune {

// Keys keep the order in which they were written. Only files that build or read JSON include <nlohmann/json.hpp>,
// which takes seconds to compile.
using Json = nlohmann::ordered_json;

}  // namespace convtune
