#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/json.hpp"

namespace convtune {

// One HTML page that needs no other file. It has a frame and scripts from templates/report, named without their
// extensions, and the results as JSON for those to draw.
std::string page_of(std::string_view frame, const std::vector<std::string_view>& scripts, Json results);

// A time as the scripts take it, or null.
Json page_microseconds(std::optional<double> ms);

}  // namespace convtune
