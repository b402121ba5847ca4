#pragma once

#include <string>

namespace convtune {

// The text of a JSON column, for a Problem, Device, Config or LaunchPlan.
template <class Value>
std::string to_stored(const Value& value);

// Throws BadInput if the text is not such a value.
template <class Value>
Value from_stored(const std::string& text);

}  // namespace convtune
