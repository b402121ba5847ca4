#include "cluster/shard_folder.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "search/workers.hpp"
#include "support/error.hpp"
#include "support/files.hpp"
#include "support/hash.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

constexpr const char* kScriptStart = R"(#!/bin/bash
set -eu
convtune={program}
folder={folder}
shards={shards}
)";

constexpr const char* kSearchScript = R"(
# Tunes one shard. Run again, it resumes from the shard's database.
shard=$SLURM_ARRAY_TASK_ID
cd {here}
"$convtune" search --workload "$folder/workload.json" --shard "$shard/$shards" --db "$folder/shard-$shard.sqlite"{flags}
touch "$folder/shard-$shard.done"
)";

constexpr const char* kMergeScript = R"(
# Merges the shards that succeeded, and names the others.
finished=()
for ((shard = 0; shard < shards; ++shard)); do
  if [[ -e $folder/shard-$shard.done ]]; then
    finished+=("$folder/shard-$shard.sqlite")
  else
    printf 'error: shard %d failed or was cancelled; see %s\n' "$shard" "$folder/shard-$shard.log" >&2
  fi
done
if ((${{#finished[@]}} > 0)); then
  "$convtune" merge "${{finished[@]}}" --db {database}
fi
if ((${{#finished[@]}} < shards)); then
  echo 'To resubmit only those shards, run the same convtune submit command again.' >&2
  exit 1
fi
)";

bool is_on_disk(const OutputFile& file) {
  std::error_code absent;
  return std::filesystem::is_regular_file(file.path, absent) && read_file(file.path) == file.text;
}

bool is_own_script(const std::filesystem::path& path) {
  const std::string_view start = kScriptStart;
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent) &&
         read_file(path).starts_with(start.substr(0, start.find('{')));
}

}  // namespace

std::string shell_line(const Arguments& command) {
  Arguments quoted;
  for (const std::string& word : command) {
    const size_t value = word.starts_with("--") ? word.find('=') : std::string::npos;
    quoted.push_back(value == std::string::npos
                         ? shell_word(word)
                         : shell_word(word.substr(0, value)) + "=" + shell_word(word.substr(value + 1)));
  }
  return fmt::to_string(fmt::join(quoted, " "));
}

ShardFolder::ShardFolder(const std::filesystem::path& database, std::string workload_json, int shards,
                         const Arguments& search_flags, const std::optional<std::string>& space_file)
    : path_(database.string() + ".shards"), shards_(shards) {
  // After a backslash, sbatch no longer puts the shard's number in the name of a log.
  if (path_.string().find_first_of("\\\n") != std::string::npos) {
    throw BadInput(fmt::format("Slurm cannot keep logs in '{}', which has a backslash or a newline. Give another --db.",
                               printable(path_.string())));
  }
  const std::string start =
      fmt::format(kScriptStart, fmt::arg("program", shell_word(std::filesystem::canonical(own_executable()).string())),
                  fmt::arg("folder", shell_word(path_.string())), fmt::arg("shards", shards));
  workload_ = {path_ / "workload.json", std::move(workload_json)};
  search_ = {path_ / "search.sh",
             start + fmt::format(kSearchScript, fmt::arg("here", shell_word(std::filesystem::current_path().string())),
                                 fmt::arg("flags", search_flags.empty() ? "" : " \\\n  " + shell_line(search_flags)))};
  // So that an edited file makes it another search, which no shard has finished.
  if (space_file) search_.text += fmt::format("# The hash of --space was {}.\n", hash_hex(read_file(*space_file)));
  merge_ = {path_ / "merge.sh", start + fmt::format(kMergeScript, fmt::arg("database", shell_word(database.string())))};
}

std::string ShardFolder::log_pattern(const std::string& name) const {
  return fmt::format("{}/{}.log", replace_all(path_.string(), "%", "%%"), name);
}

std::filesystem::path ShardFolder::mark_of(int shard) const { return path_ / fmt::format("shard-{}.done", shard); }

bool ShardFolder::is_written() const { return is_on_disk(workload_) && is_on_disk(search_); }

std::vector<int> ShardFolder::unfinished() const {
  const bool marks_count = is_written();
  std::vector<int> shards;
  for (int shard = 0; shard < shards_; ++shard) {
    const std::filesystem::path mark = mark_of(shard);
    if (!marks_count || !exists(mark) || !exists(std::filesystem::path(mark).replace_extension("sqlite")))
      shards.push_back(shard);
  }
  return shards;
}

void ShardFolder::write(Outputs outputs) const {
  std::error_code failure;
  std::filesystem::create_directory(path_, failure);
  if (failure) {
    throw BadInput(fmt::format("cannot make the folder '{}': {}. Give --db a path that you and the nodes can write.",
                               printable(path_.string()), failure.message()));
  }
  if (is_own_script(search_.path)) {
    outputs.mark_as_earlier_output(search_.path);
    outputs.mark_as_earlier_output(workload_.path);
  }
  if (is_own_script(merge_.path)) outputs.mark_as_earlier_output(merge_.path);
  std::vector<OutputFile> files = {search_, workload_, merge_};
  std::erase_if(files, is_on_disk);
  for (const OutputFile& file : files) outputs.check(file.path);
  for (const int shard : unfinished()) std::filesystem::remove(mark_of(shard));
  outputs.write(files);
}

}  // namespace convtune
