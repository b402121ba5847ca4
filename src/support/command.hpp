#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace convtune {

struct ProgramResult {
  int code = 0;  // 128 and the signal's number, if that ended it
  std::string out;
  std::string err;
};

// Runs a program from PATH to its end, with no shell. Nothing if there is no such program.
std::optional<ProgramResult> run_program(const std::vector<std::string>& arguments, std::string_view input);

}  // namespace convtune
