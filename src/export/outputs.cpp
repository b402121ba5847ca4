#include "export/outputs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <list>

#include "import/onnx.hpp"
#include "store/registry.hpp"
#include "support/draft_folder.hpp"
#include "support/error.hpp"
#include "support/files.hpp"

namespace convtune {

namespace fs = std::filesystem;

bool is_sqlite_file(const fs::path& path) {
  constexpr std::string_view kStart = "SQLite format 3";
  if (std::error_code absent; !fs::is_regular_file(path, absent)) return false;
  std::string start(kStart.size(), ' ');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kStart;
}

namespace {

// SQLite keeps committed results in these, and would take any other file of such a name for its own.
bool is_journal(const fs::path& path) {
  std::error_code absent;
  const std::string name = fs::weakly_canonical(path, absent).string();
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"-wal", "-shm", "-journal"}, [&](std::string_view ending) {
        return name.ends_with(ending) && is_sqlite_file(name.substr(0, name.size() - ending.size()));
      });
}

// The shell may be appending standard output to a file, which must not be replaced.
bool is_standard_output(const fs::path& path) {
  return path == kStandardOutput || path == "/dev/stdout" || path == "/dev/fd/1";
}

void publish_in(const fs::path& folder, DraftFolder::Entry entry, const std::vector<OutputFile>& files,
                const std::vector<fs::path>& outdated) {
  DraftFolder draft(folder, entry);
  for (const OutputFile& file : files) draft.add(file.path, file.text);
  draft.publish(outdated);
}

}  // namespace

Outputs::Outputs(std::string database, const std::optional<std::string>& workload,
                 const std::optional<std::string>& named, const std::vector<std::optional<std::string>>& other_inputs)
    : database_(std::move(database)) {
  if (named) mark_as_named(*named);
  if (workload) inputs_.emplace_back(*workload);
  if (workload && is_onnx_model(*workload)) model_ = *workload;
  for (const std::optional<std::string>& input : other_inputs) {
    if (input) inputs_.emplace_back(*input);
  }
}

void Outputs::mark_as_named(const fs::path& path) {
  if (path.empty()) throw BadInput("-o is empty. Give it a path.");
  named_.insert(path);
}

bool Outputs::is_input(const fs::path& path) const {
  std::error_code absent;
  const auto is_same = [&](const fs::path& input) { return fs::equivalent(path, input, absent); };
  if (std::ranges::any_of(inputs_, is_same)) return true;
  if (!model_ || !fs::is_regular_file(*model_, absent)) return false;
  if (!model_data_) model_data_ = onnx_data_files(*model_);
  return std::ranges::any_of(*model_data_, is_same);
}

void Outputs::check(const fs::path& path) const {
  const bool is_named = named_.contains(path);
  const auto refusal = [&](std::string_view cause) {
    return BadInput(fmt::format("'{}' {}. {}", path.string(), cause,
                                is_named ? "Give -o another file." : "Move it, or write to another place."));
  };
  if (is_standard_output(path)) return;
  if (is_journal(path)) throw refusal("is a database's journal");
  std::error_code absent;
  if (fs::is_directory(path, absent)) throw refusal("is a folder");
  if (!fs::is_regular_file(path, absent)) return;
  if (fs::equivalent(path, database_, absent)) throw refusal("is the database itself");
  if (is_input(path)) throw refusal("is an input of this command");
  if (is_write_protected(path)) throw refusal("is write-protected");
  if (earlier_.contains(path)) return;
  if (is_sqlite_file(path)) throw refusal("is a database, and not an earlier export in this format");
  if (is_registry_file(path)) throw refusal("is a registry, and may hold the only copy of its results");
  if (!is_named && !fs::is_empty(path) && !is_exported_file(path)) {
    throw refusal("would be replaced, and convtune did not write it");
  }
}

void Outputs::write(const fs::path& path, std::string_view bytes) const {
  check(path);
  if (is_standard_output(path)) {
    fmt::print("{}", bytes);
  } else {
    write_file_atomically(path, bytes);
  }
}

void Outputs::write(const std::vector<OutputFile>& files) const {
  if (files.size() == 1) return write(files.front().path, files.front().text);
  for (const OutputFile& file : files) check(file.path);
  std::list<DraftFile> drafts;
  for (const OutputFile& file : files) drafts.emplace_back(file.path, file.text);
  for (const DraftFile& draft : drafts) draft.publish();
}

void Outputs::check_folder(const fs::path& folder, const std::vector<OutputFile>& files,
                           const std::vector<fs::path>& outdated) {
  for (const fs::path& file : outdated) mark_as_earlier_output(folder / file);
  std::vector<fs::path> paths = paths_of(files);
  paths.insert(paths.end(), outdated.begin(), outdated.end());
  std::set<fs::path> folders = {folder};
  for (const fs::path& path : paths) {
    check(folder / path);
    folders.insert((folder / path).parent_path());
  }
  for (const fs::path& each : folders) {
    std::error_code absent;
    const bool is_file = fs::exists(each, absent) && !fs::is_directory(each, absent);
    if (!is_file && !is_write_protected(each)) continue;
    throw BadInput(fmt::format("'{}' is {}. Give -o another folder.", each.string(),
                               is_file ? "not a folder" : "write-protected"));
  }
}

void Outputs::add_to_folder(const fs::path& folder, const std::vector<OutputFile>& files,
                            const std::vector<fs::path>& outdated) {
  check_folder(folder, files, outdated);
  publish_in(folder, DraftFolder::Entry::one_by_one, files, outdated);
}

void Outputs::replace_folder(const fs::path& folder, const std::vector<OutputFile>& files,
                             const std::vector<fs::path>& outdated) {
  check_folder(folder, files, outdated);
  publish_in(folder, DraftFolder::Entry::all_at_once, files, outdated);
}

std::vector<std::filesystem::path> paths_of(const std::vector<OutputFile>& files, const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  paths.reserve(files.size());
  for (const OutputFile& file : files) paths.push_back(folder / file.path);
  return paths;
}

}  // namespace convtune
