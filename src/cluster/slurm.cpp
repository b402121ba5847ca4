#include "cluster/slurm.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "support/command.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// "--gres" of "--gres=gpu:1", and "-G" of "-G1".
std::string sbatch_option_name(const std::string& word) {
  return word.substr(0, word.starts_with("--") ? word.find('=') : 2);
}

bool is_option_without_value(const std::string& word) {
  return word.starts_with('-') && word == sbatch_option_name(word);
}

ProgramResult run_slurm_client(const Arguments& command) {
  if (std::optional<ProgramResult> result = run_program(command, "")) return std::move(*result);
  throw Error(fmt::format("Slurm's {} is not on PATH. Run this on a login node, or see the scripts with --dry-run.",
                          command.front()));
}

std::string complaint_of(const ProgramResult& result) {
  return printable(fmt::to_string(fmt::join(words(result.err, "\n"), " ")));
}

}  // namespace

void check_sbatch_options(const Arguments& options) {
  constexpr std::array kReserved = {"--array", "-a", "--wrap", "--wait", "-W", "--test-only", "--quiet", "-Q", "--"};
  for (size_t i = 0; i < options.size(); ++i) {
    if (std::ranges::count(kReserved, sbatch_option_name(options[i])) > 0) {
      throw BadInput(
          fmt::format("sbatch's '{}' cannot be used, since submit makes the array and must learn its number. Leave it "
                      "out; --shards and --at-once shape the array.",
                      printable(options[i])));
    }
    if (!options[i].starts_with('-') && (i == 0 || !is_option_without_value(options[i - 1]))) {
      throw BadInput(fmt::format("'{}' is not an option of sbatch. Give only options, such as --gres=gpu:1.",
                                 printable(options[i])));
    }
  }
}

Arguments without_gpus(const Arguments& options) {
  Arguments kept;
  bool dropping = false;
  for (const std::string& word : options) {
    if (word.starts_with('-')) {  // a value shares the fate of its option
      const std::string name = sbatch_option_name(word);
      dropping = name == "-G" || name == "--exclusive" || name.starts_with("--gres") || name.starts_with("--gpu") ||
                 name.ends_with("-per-gpu");
    }
    if (!dropping) kept.push_back(word);
  }
  return kept;
}

SbatchReply submit_job(const Arguments& command) {
  const ProgramResult result = run_slurm_client(command);
  if (result.code != 0) throw BadInput("the job was refused: " + complaint_of(result));
  // The last line is JOB or JOB;CLUSTER. A site's wrapper may print others first.
  const std::vector<std::string> lines = words(result.out, "\n");
  const std::optional<i64> job = lines.empty() ? std::nullopt : parse_integer(split(lines.back(), ';').front());
  if (!job) {
    throw Error(fmt::format("sbatch printed '{}' in place of a job's number. See with squeue whether it was queued.",
                            printable(trimmed(result.out))));
  }
  return {std::to_string(*job), result.err.empty() ? "" : complaint_of(result)};
}

bool cancel_job(const std::string& job) {
  const std::optional<ProgramResult> result = run_program({"scancel", job}, "");
  return result && result->code == 0;
}

std::vector<std::string> jobs_with_scripts_in(const std::filesystem::path& folder) {
  const ProgramResult result = run_slurm_client({"squeue", "--me", "--noheader", "--format=%F %o"});
  if (result.code != 0) throw Error("cannot tell whether earlier jobs are still queued: " + complaint_of(result));
  std::set<std::string> jobs;
  for (const std::string& line : words(result.out, "\n")) {
    const size_t gap = line.find(' ');
    if (std::filesystem::path(line.substr(gap + 1)).parent_path() == folder) jobs.insert(line.substr(0, gap));
  }
  return {jobs.begin(), jobs.end()};
}

}  // namespace convtune
