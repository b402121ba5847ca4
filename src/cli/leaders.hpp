#pragma once

#include <vector>

#include "cli/selection.hpp"

namespace convtune {

// A table of trials with their times, rates and shares of the roofline. What they have in common heads it.
void print_leaders(const std::vector<Result>& results);

// The problem's flags without the leading "--shape", for a table.
std::string problem_cell(const Problem& problem);

inline const char* abi_name(bool plain) { return plain ? "plain" : "extended"; }

}  // namespace convtune
