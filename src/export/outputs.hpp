#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "export/formats.hpp"

namespace convtune {

// How every command writes files:
//
//   const Outputs outputs(database, workload, output, {files.input, files.weight});
//   outputs.check(*output);  // optional: refuses before the slow work
//   outputs.write(*output, bytes);
//
// It throws BadInput, and changes nothing, if a file to replace is, by any name or link:
// - an input of the command;
// - a database, a database's journal or a registry;
// - write-protected;
// - neither the file that the user named, nor one that convtune wrote.
class Outputs {
 public:
  // `named` is the value of -o. The database and the workload are inputs too.
  Outputs(std::string database, const std::optional<std::string>& workload, const std::optional<std::string>& named,
          const std::vector<std::optional<std::string>>& other_inputs = {});

  // For a command that takes -o several times.
  void mark_as_named(const std::filesystem::path& path);
  // The caller has made sure that convtune wrote this file, and that no result is lost with it.
  void mark_as_earlier_output(const std::filesystem::path& path) { earlier_.insert(path); }

  void check(const std::filesystem::path& path) const;

  // Writes the file whole or not at all; "-" is standard output.
  void write(const std::filesystem::path& path, std::string_view bytes) const;
  // If one cannot be written, none is.
  void write(const std::vector<OutputFile>& files) const;

  // These two make the folder if need be, and take paths that are relative to it. `outdated` are earlier outputs, which
  // are removed. All other files stay. The second also leaves the old files or the new if it is killed.
  void add_to_folder(const std::filesystem::path& folder, const std::vector<OutputFile>& files,
                     const std::vector<std::filesystem::path>& outdated);
  void replace_folder(const std::filesystem::path& folder, const std::vector<OutputFile>& files,
                      const std::vector<std::filesystem::path>& outdated);

 private:
  void check_folder(const std::filesystem::path& folder, const std::vector<OutputFile>& files,
                    const std::vector<std::filesystem::path>& outdated);
  bool is_input(const std::filesystem::path& path) const;

  std::string database_;
  std::set<std::filesystem::path> named_;
  std::vector<std::filesystem::path> inputs_;
  std::optional<std::filesystem::path> model_;
  mutable std::optional<std::vector<std::filesystem::path>> model_data_;  // found when first needed
  std::set<std::filesystem::path> earlier_;
};

bool is_sqlite_file(const std::filesystem::path& path);

std::vector<std::filesystem::path> paths_of(const std::vector<OutputFile>& files,
                                            const std::filesystem::path& folder = {});

}  // namespace convtune
