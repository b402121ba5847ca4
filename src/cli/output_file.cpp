#include "cli/output_file.hpp"

#include <fmt/core.h>

#include <fstream>
#include <list>

#include "store/nni_experiment.hpp"
#include "support/error.hpp"
#include "support/files.hpp"

namespace convtune {
namespace {

bool is_sqlite_file(const std::filesystem::path& path) {
  constexpr std::string_view kStart = "SQLite format 3";
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return false;
  std::string start(kStart.size(), ' ');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kStart;
}

}  // namespace

bool is_nni_export(const std::filesystem::path& path) {
  const std::optional<NniExperiment> experiment = read_nni_experiment(path);
  return experiment && experiment->tuner == kOwnTuner;
}

void check_output_path(const std::filesystem::path& path, const Selection& selection) {
  if (path.empty()) throw BadInput("-o is empty. Give it a path.");
  if (std::error_code absent; std::filesystem::equivalent(path, selection.database, absent)) {
    throw BadInput(fmt::format("'{}' is the database itself. Give -o another file.", path.string()));
  }
  if (path != kStandardOutput && is_sqlite_file(path) && !is_nni_export(path)) {
    throw BadInput(fmt::format("'{}' is a database, and not an earlier export. Give -o another file.", path.string()));
  }
}

void write_output(const std::filesystem::path& path, std::string_view bytes) {
  if (path == kStandardOutput) {
    fmt::print("{}", bytes);
  } else {
    write_file_atomically(path, bytes);
  }
}

void write_outputs(const std::vector<OutputFile>& files) {
  if (files.size() == 1) return write_output(files.front().path, files.front().text);
  std::list<DraftFile> drafts;
  for (const OutputFile& file : files) drafts.emplace_back(file.path, file.text);
  for (const DraftFile& draft : drafts) draft.publish();
}

void write_folder(const std::filesystem::path& folder, const std::vector<OutputFile>& files) {
  namespace fs = std::filesystem;
  const auto write_into = [&](const fs::path& place) {
    std::vector<OutputFile> placed = files;
    for (OutputFile& file : placed) {
      file.path = place / file.path;
      std::error_code failure;
      fs::create_directories(file.path.parent_path(), failure);
      if (failure) throw BadInput(fmt::format("cannot make the folder '{}': {}", folder.string(), failure.message()));
    }
    write_outputs(placed);
  };
  if (fs::exists(folder)) return write_into(folder);
  const fs::path target = (folder / "").parent_path();  // without a last slash
  const fs::path draft = draft_path(target);
  try {
    write_into(draft);
    fs::rename(draft, target);
  } catch (const std::exception&) {
    std::error_code absent;
    fs::remove_all(draft, absent);
    throw;
  }
}

std::vector<std::filesystem::path> paths_of(const std::vector<OutputFile>& files, const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  paths.reserve(files.size());
  for (const OutputFile& file : files) paths.push_back(folder / file.path);
  return paths;
}

}  // namespace convtune
