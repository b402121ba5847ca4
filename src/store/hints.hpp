#pragma once

#include <string>
#include <string_view>

namespace convtune {

inline constexpr const char* kDefaultDatabase = "nni.sqlite";

// "convtune ARGUMENTS", with --db where that is needed: a command that a message suggests, ready to be pasted.
std::string command_on(const std::string& database, std::string_view arguments);

}  // namespace convtune
