#include "cli/output_file.hpp"

#include <fmt/core.h>
#include <unistd.h>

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

void make_folders(const std::filesystem::path& folder) {
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (failure) throw BadInput(fmt::format("cannot make the folder '{}': {}", folder.string(), failure.message()));
}

void write_folder(const std::filesystem::path& folder, const std::vector<OutputFile>& files) {
  namespace fs = std::filesystem;
  const auto write_into = [&](const fs::path& place) {
    for (const OutputFile& file : files) {
      make_folders((place / file.path).parent_path());
      write_file_atomically(place / file.path, file.text);
    }
  };
  if (fs::exists(folder)) return write_into(folder);
  const fs::path target = (folder / "").parent_path();  // without a last slash
  const fs::path temporary = fmt::format("{}.{}.tmp", target.string(), getpid());
  try {
    write_into(temporary);
    fs::rename(temporary, target);
  } catch (const std::exception&) {
    std::error_code absent;
    fs::remove_all(temporary, absent);
    throw;
  }
}

}  // namespace convtune
