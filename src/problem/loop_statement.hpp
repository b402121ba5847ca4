#pragma once

#include <string>
#include <string_view>

#include "problem/loop_problem.hpp"
#include "problem/parse.hpp"

namespace convtune {

// The problem that --map or --reduce states, with its statement. It has passed check(). Throws BadInput.
LoopProblem parse_loops(const ProblemFlags& flags);

// The same from a statement, whose sizes may vary.
LoopProblem loops_of(const LoopStatement& statement);

std::string_view to_string(Reduction reduction);

// Reduced axes are left out, so it is empty if all of them are.
Shape output_shape(const LoopStatement& statement);

std::string to_flags(const LoopStatement& statement);

// The fields have the names of the flags.
void to_json(Json& json, const LoopStatement& statement);
LoopProblem stated_loops_from(const Json& json);  // throws BadInput, or Json's own exceptions

}  // namespace convtune
