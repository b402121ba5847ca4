#pragma once

#include <filesystem>
#include <string_view>

#include "cli/selection.hpp"
#include "export/formats.hpp"

namespace convtune {

// Whether `export --format nni` wrote the file.
bool is_nni_export(const std::filesystem::path& path);

// Throws BadInput if the path is empty, or is a database that may hold measurements.
void check_output_path(const std::filesystem::path& path, const Selection& selection);

// Writes the file whole or not at all; "-" is standard output.
void write_output(const std::filesystem::path& path, std::string_view bytes);

// If one cannot be written, none is.
void write_outputs(const std::vector<OutputFile>& files);

// The same, for paths that are relative to the folder. A new folder appears whole or not at all.
void write_folder(const std::filesystem::path& folder, const std::vector<OutputFile>& files);

std::vector<std::filesystem::path> paths_of(const std::vector<OutputFile>& files,
                                            const std::filesystem::path& folder = {});

}  // namespace convtune
