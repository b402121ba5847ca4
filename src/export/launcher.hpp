#pragma once

#include <set>
#include <string>

#include "space/launch_plan.hpp"

namespace convtune {

// Host code that defines NAME and NAME_workspace_size, to follow a program's source renamed to kernel_prefix(NAME).
// Its other global names start with NAME too.
std::string render_launcher(const LaunchPlan& plan, const std::string& name);

inline std::string kernel_prefix(const std::string& name) { return name + "_kernel"; }

// The pointers that the launcher needs, and checks.
std::set<Buffer> buffers_used(const LaunchPlan& plan);

}  // namespace convtune
