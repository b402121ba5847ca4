#pragma once

namespace convtune {

// Runs the command that the arguments name. Throws BadInput if they name none, and whatever the command throws.
void run_command_line(int argc, const char* const* argv);

}  // namespace convtune
