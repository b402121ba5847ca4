#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/batches.hpp"
#include "cli/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/old_database.hpp"
#include "cli/terminal.hpp"
#include "cluster/shard_folder.hpp"
#include "search/strategy.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// What would otherwise fail in every shard, after the wait in the queue.
void check_search_flags(const SearchCommand& search, const Problem& problem) {
  search.require_strategy_for_from();
  const SpaceOptions space = space_for_strategy(search.options.strategy, search.space.space_options());
  for (const std::string& family : space.families) check_filter({.family = family});
  list_space(problem, target_device(kDefaultTarget), space);  // refuses misspelt parameters; that GPU has every type
  search.space.arch_number();
  target_device(search.space.target_or_default());
  if (search.from) {
    Selection of_a_shard;
    of_a_shard.database.clear();
    const OldDatabase readable(*search.from, of_a_shard);
  }
}

// A shard gets the layers and --batches, but not the model.
void require_equal_buckets(const std::vector<Layer>& layers, const Selection& selection) {
  for (const Layer& layer : layers) {
    if (bucket_sizes(selection, layer.problem) == selection.batches) continue;
    throw BadInput(
        fmt::format("--batches: {} has another batch than the model, which submit cannot pass on.\n"
                    "Run `convtune search --shard I/N` in your own jobs, or leave out --batches.",
                    describe(layer.problem, layer.name)));
  }
}

std::filesystem::path merged_database(const std::string& given) {
  if (given.empty()) throw BadInput("--db is empty. Give it the file to merge the shards into.");
  if (std::error_code absent; std::filesystem::exists(given, absent)) {
    const Database readable(given, Database::Access::read);
  }
  return std::filesystem::weakly_canonical(std::filesystem::absolute(given));
}

// Unless a GPU is named, a search that finds none goes on offline, and its shard would count as done.
Arguments flags_of_shards(const SubmitCommand& submit) {
  Arguments flags = submit.search_flags;
  if (!submit.search.space.offline && submit.search.options.gpus.empty()) flags.emplace_back("--device=0");
  return flags;
}

int useful_shards(int asked, const std::vector<Layer>& layers) {
  const std::vector<WorkloadRow> problems = distinct_problems(layers);
  if (std::ssize(problems) >= asked) return asked;
  print_notice(fmt::format("Using {} shards in place of {}: one for each distinct problem.", problems.size(), asked));
  return static_cast<int>(problems.size());
}

// As in "0-3,7".
std::string array_ranges(const std::vector<int>& shards) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < shards.size(); first = ++last) {
    while (last + 1 < shards.size() && shards[last + 1] == shards[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(shards[first]) : fmt::format("{}-{}", shards[first], shards[last]));
  }
  return fmt::to_string(fmt::join(ranges, ","));
}

// Of two equal options sbatch takes the later, so the user's go between the defaults and the essentials.
Arguments sbatch_command(const Arguments& defaults, const Arguments& of_user, const Arguments& essentials) {
  Arguments command = {"sbatch", "--parsable"};
  for (const Arguments* part : {&defaults, &of_user, &essentials})
    command.insert(command.end(), part->begin(), part->end());
  return command;
}

Arguments array_command(const SubmitCommand& submit, const ShardFolder& folder, const std::vector<int>& shards) {
  const std::string limit = submit.at_once ? fmt::format("%{}", *submit.at_once) : "";
  return sbatch_command(
      {"--job-name=convtune", "--requeue", "--open-mode=append", "--output=" + folder.log_pattern("shard-%a")},
      submit.sbatch_options, {"--array=" + array_ranges(shards) + limit, folder.search_script().path});
}

Arguments merge_command(const Arguments& options, const ShardFolder& folder, const std::optional<std::string>& array) {
  Arguments essentials = {"--output=" + folder.log_pattern("merge"), folder.merge_script().path};
  // With afterok, one failed shard would leave the merge waiting for ever, and nothing would name that shard.
  if (array) essentials.insert(essentials.begin(), "--dependency=afterany:" + *array);
  return sbatch_command({"--job-name=convtune-merge", "--open-mode=truncate"}, options, essentials);
}

void print_dry_run(const Submission& submission) {
  for (const SubmittedJob* job : {&submission.array, &submission.merge}) {
    if (!job->command.empty()) fmt::print("# {}\n{}\n", shell_line(job->command), job->script);
  }
}

// Problem flags are already applied, and a node needs neither the original file nor Python to read it.
std::string workload_copy(const std::vector<Layer>& layers) {
  std::vector<WorkloadRow> rows;
  rows.reserve(layers.size());
  for (const Layer& layer : layers) rows.push_back({layer.problem, {layer.name}, layer.count});
  return json_text(rows);
}

std::string queue_job(const Arguments& command) {
  const SbatchReply job = submit_job(command);
  if (!job.warning.empty()) print_notice(job.warning);
  return job.number;
}

// Both jobs are queued, or neither.
void queue_jobs(Submission& submission, const ShardFolder& folder, const Outputs& outputs,
                const Arguments& merge_options) {
  const bool is_new = !exists(folder.path());
  if (const auto jobs = is_new ? Arguments() : jobs_with_scripts_in(folder.path()); !jobs.empty()) {
    throw BadInput(fmt::format("earlier jobs still use '{}'. Wait for them, or run: scancel {}",
                               printable(folder.path().string()), fmt::join(jobs, " ")));
  }
  folder.write(outputs);
  std::optional<std::string>& array = submission.array.job;
  try {
    if (!submission.shards.empty()) array = queue_job(submission.array.command);
    submission.merge.command = merge_command(merge_options, folder, array);
    submission.merge.job = queue_job(submission.merge.command);
  } catch (const Error& error) {
    const bool is_idle = !array || cancel_job(*array);
    if (std::error_code ignored; is_new && is_idle) std::filesystem::remove_all(folder.path(), ignored);
    if (!array) throw;
    throw Error(
        fmt::format("for the merge, {}\nThe array, job {}, {}. --merge-options gives the merge its own options.",
                    error.what(), *array, is_idle ? "was cancelled" : "could not be cancelled"),
        error.code());
  }
}

}  // namespace

void SubmitCommand::run() const {
  const Arguments of_merge = merge_options ? words(*merge_options) : without_gpus(sbatch_options);
  check_sbatch_options(sbatch_options);
  check_sbatch_options(of_merge);
  const std::vector<Layer> layers = stated_layers(search.selection);
  if (layers.empty()) throw no_problem_error();
  check_search_flags(search, layers.front().problem);
  require_equal_buckets(layers, search.selection);
  const std::filesystem::path database = merged_database(search.selection.database);
  const ShardFolder folder(database, workload_copy(layers),
                           useful_shards(shards, at_each_batch(layers, search.selection)), flags_of_shards(*this),
                           search.space.space_file);

  Submission submission{
      .folder = folder.path(),
      .database = database,
      .shards = folder.unfinished(),
      .array = {.job = {}, .command = {}, .script = folder.search_script().text},
      .merge = {.job = {}, .command = {}, .script = folder.merge_script().text},
  };
  const bool has_array = !submission.shards.empty();
  const bool is_repeat = folder.is_written();
  if (has_array) submission.array.command = array_command(*this, folder, submission.shards);
  if (dry_run) {
    submission.merge.command =
        merge_command(of_merge, folder, has_array ? std::optional<std::string>("ARRAY_JOB") : std::nullopt);
  } else {
    queue_jobs(submission, folder, outputs_for(search.selection, std::nullopt, {search.from, search.space.space_file}),
               of_merge);
  }

  if (is_repeat) {
    print_notice(has_array ? fmt::format("Shards that have not succeeded yet: {}.", array_ranges(submission.shards))
                           : "Every shard has succeeded, so only the merge is left.");
  }
  if (!search.space.offline && without_gpus(sbatch_options) == sbatch_options) {
    print_notice("No sbatch option asks for a GPU, as --gres=gpu:1 would. A shard that finds none fails.");
  }
  if (json) {
    print_json(submission);
  } else if (dry_run) {
    print_dry_run(submission);
  } else {
    if (has_array) fmt::print("Job {} tunes shards {}.\n", *submission.array.job, array_ranges(submission.shards));
    fmt::print("Job {} merges into {}, and names any failed shard in {}.\n", *submission.merge.job,
               printable(database.string()), printable((folder.path() / "merge.log").string()));
  }
}

}  // namespace convtune
