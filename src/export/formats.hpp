#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "export/kernel.hpp"

namespace convtune {

// The path that stands for standard output.
inline constexpr std::string_view kStandardOutput = "-";

struct OutputFile {
  std::filesystem::path path;
  std::string text;
};

struct Format {
  std::string_view name;
  bool plain_by_default = false;
  std::string (*default_file)(const ExportedKernel& kernel) = nullptr;
  // The file at `path` comes first, then any that belong beside it.
  std::vector<OutputFile> (*render)(const ExportedKernel& kernel, const std::filesystem::path& path) = nullptr;
};

extern const Format kInfoFormat;
extern const Format kCudaFormat;

// Throws BadInput, listing the formats.
const Format& find_format(std::string_view name);

}  // namespace convtune
