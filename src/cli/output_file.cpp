#include "cli/output_file.hpp"

#include <fmt/core.h>

#include "export/formats.hpp"
#include "support/error.hpp"
#include "support/files.hpp"

namespace convtune {

void check_output_path(const std::filesystem::path& path, const Selection& selection) {
  if (path.empty()) throw BadInput("-o is empty. Give it a path.");
  if (std::error_code absent; std::filesystem::equivalent(path, selection.database, absent)) {
    throw BadInput(fmt::format("'{}' is the database itself. Give -o another file.", path.string()));
  }
}

void write_output(const std::filesystem::path& path, std::string_view bytes) {
  if (path == kStandardOutput) {
    fmt::print("{}", bytes);
  } else {
    write_file_atomically(path, bytes);
  }
}

}  // namespace convtune
