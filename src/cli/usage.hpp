// The wording of help, and of mistakes in a command line.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace convtune {

// Broken at spaces into lines of at most `width` characters, except where one word is longer.
std::string wrapped(std::string_view text, size_t width);

// What one --help says.
struct Usage {
  std::string command;  // empty for the program itself
  std::vector<std::string> flags;
  std::vector<std::string> commands;
  std::string example;
};

// For the first argument that no flag or command took.
std::string explain_stray_argument(const Usage& usage, const std::string& argument);

// CLI11's message, in plainer words where it is cryptic.
std::string explain_parse_error(const Usage& usage, std::string_view message);

}  // namespace convtune
