#pragma once

#include <string>
#include <string_view>

#include "export/kernel.hpp"

// The parts of `--format cuda`, which other formats are made of too.
namespace convtune {

// Stored text and file names cannot end this comment, or carry it onto the next line.
std::string comment_line(std::string text);

// Any text, as the inside of a C string.
std::string c_string_text(std::string_view text);

// "Measured: ...", or a warning that it was not.
std::string measurement(const Trial& trial, const Device& device);

// The problem, the measurements, and the command that builds `file`: into that program, or else a shared library.
std::string first_comment(const ExportedKernel& kernel, const std::string& file, const std::string& program = "");

// The device code, and the host code that defines the functions below.
// For a header's comment, a line for each tensor.
std::string tensor_table(const Problem& problem);

std::string cuda_source(const ExportedKernel& kernel);

// Commented C prototypes of NAME_workspace_size, NAME and, if there are buckets, NAME_dynamic.
std::string cuda_declarations(const ExportedKernel& kernel);

}  // namespace convtune
