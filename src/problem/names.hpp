#pragma once

#include <string>
#include <string_view>

#include "problem/problem.hpp"

namespace convtune {

// The spellings that flags, keys and JSON use.
std::string_view to_string(Operation operation);
std::string_view to_string(DataType type);
std::string_view to_string(Layout layout);
std::string to_string(const Epilogue& epilogue);  // "bias,relu", "none"

// These take the usual other spellings too, in any letter case, and throw BadInput.
Operation parse_operation(std::string_view text);
DataType parse_data_type(std::string_view text);
Layout parse_layout(std::string_view text);
Epilogue parse_epilogue(std::string_view text);

}  // namespace convtune
