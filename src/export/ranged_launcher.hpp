#pragma once

// The parts of a `cuda` export that belong to NAME_ranged. Each is empty, or 0, if the kernel has no such function.

#include <string>

#include "export/kernel.hpp"

namespace convtune {

std::string ranged_comment(const ExportedKernel& kernel);
std::string ranged_code(const ExportedKernel& kernel);
std::string ranged_launcher(const ExportedKernel& kernel);  // follows the fixed launcher
std::string ranged_declaration(const ExportedKernel& kernel);
i64 ranged_workspace_bytes(const ExportedKernel& kernel);

}  // namespace convtune
