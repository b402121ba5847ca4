#pragma once

#include <string_view>

#include "problem/problem.hpp"

namespace convtune {

// Reads the inverse of to_flags or of to_json, from at most 4096 bytes. Throws BadInput.
Problem problem_from_text(std::string_view text);

}  // namespace convtune
