#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cluster/slurm.hpp"
#include "export/formats.hpp"
#include "export/outputs.hpp"

namespace convtune {

// DATABASE.shards, which the jobs of one `submit` share: a copy of the workload, the two scripts, and each shard's
// database, log and mark of success.
class ShardFolder {
 public:
  // Writes no file. Throws BadInput if Slurm could not write a log there.
  ShardFolder(const std::filesystem::path& database, std::string workload_json, int shards,
              const Arguments& search_flags, const std::optional<std::string>& space_file);

  const std::filesystem::path& path() const { return path_; }
  const OutputFile& search_script() const { return search_; }
  const OutputFile& merge_script() const { return merge_; }
  // As sbatch's --output.
  std::string log_pattern(const std::string& name) const;

  // Whether the same search has been submitted before.
  bool is_written() const;
  // The shards that have yet to succeed in this search.
  std::vector<int> unfinished() const;
  void write(Outputs outputs) const;

 private:
  std::filesystem::path mark_of(int shard) const;

  std::filesystem::path path_;
  int shards_;
  OutputFile workload_, search_, merge_;
};

// The words as a line that a shell reads back unchanged.
std::string shell_line(const Arguments& command);

}  // namespace convtune
