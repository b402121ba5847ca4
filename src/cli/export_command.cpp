#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cli/commands.hpp"
#include "cli/exporting.hpp"
#include "cli/json_output.hpp"
#include "cli/leaders.hpp"
#include "cli/output_file.hpp"
#include "cli/table.hpp"
#include "cli/terminal.hpp"
#include "export/formats.hpp"
#include "export/names.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

namespace fs = std::filesystem;

// Renders every file before it writes any, so that a refusal changes nothing.
class Exporter {
 public:
  explicit Exporter(const ExportCommand& command)
      : command_(command),
        format_(find_format(command.format)),
        filter_(command.filter),
        database_(command.selection.database, Database::Access::read) {
    if (format_.portable_only && command.extended) {
      throw BadInput(fmt::format("--format {} takes only plain kernels. Leave out --extended.", format_.name));
    }
    filter_.plain_only = filter_.plain_only || (format_.plain_by_default && !command.extended);
    if (filter_.plain_only && !command.selection.batches.empty()) {
      throw BadInput(
          "--batches needs a launcher, which a plain kernel lacks. Use --format cuda, or info with --extended.");
    }
  }

  void add_one() {
    const Result chosen = command_.trial ? named_trial(*command_.trial) : winner_of(only_subject());
    const std::string name = command_.name.value_or(default_name(chosen.subject.problem, ""));
    const ExportedKernel kernel = kernel_to_export(command_, database_, chosen, filter_, name);
    add(chosen, kernel, command_.output.value_or(format_.default_file(kernel)));
  }

  void add_every_layer(const fs::path& folder) {
    const std::vector<Subject> subjects = fitting_subjects();
    const std::string& gpu = subjects.front().device.name;
    std::set<std::string> names;
    std::set<std::string> folders;
    for (const Subject& subject : subjects) {
      if (subject.device.name != gpu) {
        throw BadInput(
            printable(fmt::format("both {} and {} have results. Choose one with --target.", gpu, subject.device.name)));
      }
      const Result chosen = winner_of(subject);
      for (const std::string& layer : subject.layers.empty() ? std::vector<std::string>{""} : subject.layers) {
        const std::string name = default_name(subject.problem, layer, command_.name.value_or(""));
        if (!names.insert(name).second) continue;
        const ExportedKernel kernel = kernel_to_export(command_, database_, chosen, filter_, name);
        // Layers of different workloads may share a name.
        const bool is_own = !layer.empty() && folders.insert(folder_name(layer)).second;
        add(chosen, kernel, folder / (is_own ? folder_name(layer) : name) / format_.default_file(kernel));
      }
    }
  }

  void write() const {
    std::vector<fs::path> written;
    for (const OutputFile& file : files_) {
      if (command_.all) make_folders(file.path.parent_path());
      write_output(file.path, file.text);
      written.push_back(file.path);
    }
    for (const std::string& notice : notices_) print_notice(notice);
    if (command_.json) print_json(written);
  }

 private:
  std::vector<Subject> fitting_subjects() const {
    return prefer_one_gpu(database_, subjects_to_export(command_, database_, filter_));
  }

  Subject only_subject() const {
    const std::vector<Subject> subjects = fitting_subjects();
    const auto is_first = [&](const Subject& subject) { return subject.id == subjects.front().id; };
    if (std::all_of(subjects.begin(), subjects.end(), is_first)) return subjects.front();
    for (const Subject& subject : subjects) {
      print_notice(
          fmt::format("  {} on {}", describe(subject.problem, layer_names(subject)), printable(subject.device.name)));
    }
    throw BadInput(fmt::format(
        "these {} results fit. Choose one with problem flags, --layer or --target, or take --all.", subjects.size()));
  }

  Result winner_of(const Subject& subject) const {
    std::optional<Trial> winner =
        format_.portable_only ? database_.portable_winner(subject.id, filter_) : database_.winner(subject.id, filter_);
    if (winner) return {subject, std::move(*winner)};
    if (format_.portable_only) {
      throw Error("within 48 KiB of shared memory, " + no_winner_message(database_, subject, filter_));
    }
    const bool has_extended = database_.winner(subject.id, command_.filter).has_value();
    throw Error(no_winner_message(database_, subject, filter_) +
                (has_extended ? " (or export with --extended or --format cuda)" : ""));
  }

  Result named_trial(i64 id) const {
    const std::optional<i64> owner = database_.subject_of_trial(id);
    const std::vector<Subject> subjects = select_subjects(database_, command_.selection);
    const auto subject =
        std::find_if(subjects.begin(), subjects.end(), [&](const Subject& each) { return each.id == owner; });
    if (subject == subjects.end()) {
      throw BadInput(fmt::format("'{}' has no trial {}{}. `convtune trials` lists them.", command_.selection.database,
                                 id, owner ? " of this problem and GPU" : ""));
    }
    const Trial trial = database_.trial(id).value();
    if (filter_.plain_only && !trial.plain) {
      throw BadInput(fmt::format("trial {} is not a plain kernel. Export it with --extended or --format cuda.", id));
    }
    return {*subject, trial};
  }

  void add(const Result& chosen, const ExportedKernel& kernel, const fs::path& path) {
    for (OutputFile& file : format_.render(kernel, path)) {
      check_output_path(file.path, command_.selection);
      files_.push_back(std::move(file));
    }
    const Trial& trial = kernel.trial;
    notices_.push_back(printable(
        fmt::format("Wrote {}: {}, trial {} ({}, {}) for {}, {}", path.string(), kernel.name, trial.id, trial.family,
                    abi_name(trial.plain), kernel.device.name,
                    kernel.measured() ? microseconds(trial.latency_ms) + " us" : "unmeasured and unverified")));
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
  Database database_;
  std::vector<OutputFile> files_;
  std::vector<std::string> notices_;
};

}  // namespace

void ExportCommand::run() const {
  if (output) check_output_path(*output, selection);
  if (output == kStandardOutput && json)
    throw BadInput("-o - prints the file, so it cannot go with --json. Give -o a path.");
  check_filter(filter);
  if (name) check_name(*name);
  if (format == kRegistryFormat || format == kLibraryFormat) {
    if (trial)
      throw BadInput(fmt::format("a {} holds winners, so --trial cannot go with it. Narrow it with --family.", format));
    const Database database(selection.database, Database::Access::read);
    const std::vector<fs::path> written =
        (format == kRegistryFormat ? export_registry : export_library)(*this, database);
    if (json) print_json(written);
    return;
  }
  if (all && !output) throw BadInput("--all writes a folder for each layer. Say where with -o DIR.");
  if (output == kStandardOutput && all)
    throw BadInput("-o - prints one file, so it cannot go with --all. Give -o a folder.");
  Exporter exporter(*this);
  if (all) {
    exporter.add_every_layer(*output);
  } else {
    exporter.add_one();
  }
  exporter.write();
}

}  // namespace convtune
