#pragma once

#include <filesystem>
#include <string_view>

#include "cli/selection.hpp"

namespace convtune {

// Throws BadInput if the path is empty, or is the database.
void check_output_path(const std::filesystem::path& path, const Selection& selection);

// Writes the file whole or not at all; "-" is standard output.
void write_output(const std::filesystem::path& path, std::string_view bytes);

}  // namespace convtune
