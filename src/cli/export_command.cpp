#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "cli/commands.hpp"
#include "cli/engine_commands.hpp"
#include "cli/exporting.hpp"
#include "cli/json_output.hpp"
#include "cli/leaders.hpp"
#include "cli/nni_commands.hpp"
#include "cli/problem_ranges.hpp"
#include "cli/table.hpp"
#include "cli/terminal.hpp"
#include "export/formats.hpp"
#include "export/layer_names.hpp"
#include "export/names.hpp"
#include "export/outputs.hpp"
#include "store/hints.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

namespace fs = std::filesystem;

// DIR/LAYER holds one problem. A workload says which, or else the database must.
void require_one_problem_each(const std::vector<Subject>& subjects) {
  std::map<std::string, const Subject*> owners;
  for (const Subject& subject : subjects) {
    for (const std::string& layer : subject.layers) {
      const Problem& other = owners.try_emplace(layer, &subject).first->second->problem;
      if (other == subject.problem) continue;
      throw BadInput(printable(fmt::format("the layer '{}' is stored as both {} and {}.", layer, to_flags(other),
                                           to_flags(subject.problem))) +
                     "\nSay which with --workload, or run its search again.");
    }
  }
}

// What an earlier --all wrote for another shape of this layer: the same file, but for the problem's hash in its name.
std::vector<fs::path> earlier_shapes(const fs::path& folder, const fs::path& file, const std::string& kernel) {
  const std::string name = file.filename();
  if (!name.starts_with(kernel)) return {};
  const std::string start = kernel.substr(0, kernel.rfind('_') + 1);
  std::vector<fs::path> paths;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / file.parent_path(), absent)) {
    const std::string other = entry.path().filename();
    if (other != name && other.size() == name.size() && other.starts_with(start) &&
        other.ends_with(name.substr(kernel.size())) && is_exported_file(entry.path())) {
      paths.push_back(file.parent_path() / other);
    }
  }
  return paths;
}

// Renders every file before it writes any, so that a refusal changes nothing.
class Exporter {
 public:
  explicit Exporter(const ExportCommand& command)
      : command_(command),
        format_(find_format(command.format)),
        filter_(filter_for(command, format_)),
        outputs_(outputs_for(command.selection, command.output)),
        database_(command.selection.database, Database::Access::read),
        buckets_(database_, filter_) {}

  void add_one() {
    const Result chosen = command_.trial ? named_trial(*command_.trial) : only_winner();
    const std::string name = command_.name.value_or(default_name(chosen.subject.problem, ""));
    const ExportedKernel kernel = kernel_of(chosen, name);
    add(chosen, kernel, command_.output.value_or(format_.default_file(kernel)));
  }

  void add_every_layer(const fs::path& folder) {
    folder_ = folder;
    const std::vector<Subject> subjects = fitting_subjects();
    const std::string& gpu = subjects.front().device.name;
    std::set<std::string> exact_names;
    for (const Subject& subject : subjects) {
      if (subject.device.name != gpu) {
        throw BadInput(
            printable(fmt::format("both {} and {} have results. Choose one with --target.", gpu, subject.device.name)));
      }
      exact_names.insert(subject.layers.begin(), subject.layers.end());
    }
    if (!command_.selection.workload) require_one_problem_each(subjects);
    std::set<std::string> names;
    std::set<std::string> folders;
    for (const Subject& subject : subjects) {
      const Result chosen = winner_of(subject);
      for (const std::string& layer : names_or_blank(subject)) {
        const std::string name = default_name(subject.problem, layer, command_.name.value_or(""));
        if (!names.insert(name).second) continue;
        const ExportedKernel kernel = kernel_of(chosen, name);
        // "a/b" and "a_b" want the same folder, and a workload may give two layers one name.
        const std::string wanted = folder_name(layer);
        const bool is_own =
            !layer.empty() && (wanted == layer || !exact_names.contains(wanted)) && folders.insert(wanted).second;
        add(chosen, kernel, fs::path(is_own ? wanted : name) / format_.default_file(kernel));
      }
    }
  }

  std::vector<fs::path> write() {
    command_.all ? outputs_.add_to_folder(folder_, files_, outdated_) : outputs_.write(files_);
    for (const std::string& notice : notices_) print_notice(notice);
    return paths_of(files_, folder_);
  }

 private:
  std::vector<Subject> fitting_subjects() const {
    return suited(prefer_one_gpu(database_, subjects_to_export(command_, database_, filter_)));
  }

  std::vector<Subject> suited(const std::vector<Subject>& subjects) const {
    return format_.dense_products_only ? dense_products_among(subjects, format_.name) : subjects;
  }

  Result only_winner() const {
    const std::vector<Subject> subjects = fitting_subjects();
    const bool flags_suffice = std::ranges::all_of(subjects, flags_can_state, &Subject::problem);
    return winner_of(
        only_subject(subjects, flags_suffice ? ", or take --all" : ", or take --all or a --trial of `best`"));
  }

  ExportedKernel kernel_of(const Result& chosen, const std::string& name) {
    ExportedKernel kernel = load_kernel(database_, chosen.subject, chosen.trial, name);
    if (const std::optional<ProblemRange> range = stated_range(command_.selection)) {
      kernel.ranged = ranged_kernels_to_export(*range, command_.selection, kernel.device);
    } else {
      kernel.buckets = buckets_to_export(command_, buckets_, chosen.subject, filter_);
    }
    return kernel;
  }

  Result winner_of(const Subject& subject) const {
    std::optional<Trial> winner =
        format_.portable_only ? database_.portable_winner(subject.id, filter_) : database_.winner(subject.id, filter_);
    if (winner) return {subject, std::move(*winner)};
    if (format_.portable_only) {
      throw Error("within 48 KiB of shared memory, " + no_winner_message(database_, subject, filter_));
    }
    const bool has_extended = database_.winner(subject.id, command_.filter).has_value();
    // A search for a plain one would be in vain for most chains.
    if (has_extended && subject.problem.as<ChainProblem>() != nullptr) {
      throw Error(fmt::format("the kernel of {} is not plain. Export with --extended or --format cuda.",
                              describe(subject.problem, layer_names(subject))));
    }
    throw Error(no_winner_message(database_, subject, filter_) +
                (has_extended ? " (or export with --extended or --format cuda)" : ""));
  }

  Result named_trial(const std::string& number) const {
    const i64 id = parse_integer(number).value_or(0);
    const std::optional<i64> owner = database_.subject_of_trial(id);
    const std::vector<Subject> subjects = select_subjects(database_, command_.selection);
    const auto subject =
        std::find_if(subjects.begin(), subjects.end(), [&](const Subject& each) { return each.id == owner; });
    if (subject == subjects.end()) {
      throw BadInput(fmt::format("'{}' has no trial {}{}. `{}` lists them.", command_.selection.database, number,
                                 owner ? " of this problem and GPU" : "",
                                 command_on(command_.selection.database, "trials")));
    }
    const Subject chosen = suited({*subject}).front();
    const Trial trial = database_.trial(id).value();
    if (filter_.plain_only && !trial.plain) {
      throw BadInput(fmt::format("trial {} is not a plain kernel. Export it with {}--format cuda.", id,
                                 format_.portable_only ? "" : "--extended or "));
    }
    return {chosen, trial};
  }

  void add(const Result& chosen, const ExportedKernel& kernel, const fs::path& path) {
    for (OutputFile& file : format_.render(kernel, path)) {
      if (command_.all)
        std::ranges::move(earlier_shapes(folder_, file.path, kernel.name), std::back_inserter(outdated_));
      files_.push_back(std::move(file));
    }
    const Trial& trial = kernel.trial;
    notices_.push_back(printable(fmt::format("Wrote {}: {}, trial {} ({}, {}) for {}, {}", (folder_ / path).string(),
                                             kernel.name, trial.id, trial.family, abi_name(trial.plain),
                                             kernel.device.name, time_or_caveat(trial.latency_ms))));
    if (chosen.trial.latency_ms && !kernel.measured()) {
      notices_.emplace_back(
          "These parameters now render other code than was measured, so the stored time is left out.");
    } else if (trial.stale ||
               (database_.kept_program(trial.id) && !renders_as_stored(kernel.problem, kernel.device, trial))) {
      notices_.push_back(
          fmt::format("Trial {} is stale: the templates or the compiler have changed. This is the code as it was then; "
                      "search again for today's.",
                      trial.id));
    }
    if (&format_ == &kInfoFormat && path.extension() == ".cu") {
      notices_.emplace_back("That file holds JSON. --format cuda writes CUDA source.");
    }
    if (!command_.trial && !command_.filter.plain_only && !format_.portable_only) mention_faster(chosen);
  }

  void mention_faster(const Result& chosen) {
    const Trial best = database_.winner(chosen.subject.id, command_.filter).value();
    const std::optional<double> ours = chosen.trial.latency_ms;
    if (best.plain || !best.latency_ms || (ours && *ours <= *best.latency_ms)) return;
    const std::string margin = ours ? fmt::format(" and is {:.1f}% faster", 100 * (*ours / *best.latency_ms - 1)) : "";
    notices_.push_back(fmt::format("An extended kernel takes {} us{}. --extended or --format cuda gives it.",
                                   microseconds(best.latency_ms), margin));
  }

  const ExportCommand& command_;
  const Format& format_;
  TrialFilter filter_;
  Outputs outputs_;
  Database database_;
  BucketSets buckets_;
  fs::path folder_;  // of --all; the files' paths start there
  std::vector<OutputFile> files_;
  std::vector<fs::path> outdated_;
  std::vector<std::string> notices_;
};

std::vector<fs::path> export_files(const ExportCommand& command) {
  const std::string& format = command.format;
  if (stated_range(command.selection) && format != kCudaFormat.name)
    throw BadInput("a range of sizes needs a launcher. Use --format cuda.");
  if (format == kRegistryFormat || format == kLibraryFormat || format == kNniFormat) {
    if (command.trial) {
      throw BadInput(fmt::format(
          "--format {} holds many kernels, so --trial cannot go with it. Narrow it with --family.", format));
    }
    const Database database(command.selection.database, Database::Access::read);
    if (format == kNniFormat) return export_nni_tables(command, database);
    return (format == kRegistryFormat ? export_registry : export_library)(command, database);
  }
  if (const auto experiment = read_nni_experiment(command.selection.database)) {
    return export_nni_trial(command, *experiment);
  }
  if (command.all && !command.output) throw BadInput("--all writes a folder for each layer. Say where with -o DIR.");
  if (command.all && command.output == kStandardOutput)
    throw BadInput("-o - prints one file, so it cannot go with --all. Give -o a folder.");
  Exporter exporter(command);
  if (command.all) {
    exporter.add_every_layer(*command.output);
  } else {
    exporter.add_one();
  }
  return exporter.write();
}

}  // namespace

void ExportCommand::run() const {
  if (output == kStandardOutput && json)
    throw BadInput("-o - prints the file, so it cannot go with --json. Give -o a path.");
  check_filter(filter);
  if (name) check_name(*name);
  const std::vector<fs::path> written = engine ? export_engine(*this) : export_files(*this);
  if (json) print_json(written);
}

}  // namespace convtune
