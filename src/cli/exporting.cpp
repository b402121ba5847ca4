#include "cli/exporting.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "cli/batches.hpp"
#include "cli/terminal.hpp"
#include "export/layer_names.hpp"
#include "export/library.hpp"
#include "export/outputs.hpp"
#include "import/onnx.hpp"
#include "layers/model_workload.hpp"
#include "nni/experiment.hpp"
#include "nni/tables.hpp"
#include "store/registry.hpp"
#include "support/draft_folder.hpp"

namespace convtune {
namespace {

// Those that fit, and the other buckets of their dynamic kernels.
std::vector<Subject> registry_subjects(const ExportCommand& command, const Database& database) {
  const std::vector<Subject> chosen = joined_by_id(select_subjects(database, command.selection));
  std::map<i64, Subject> others;
  for (const Subject& subject : database.subjects()) others.emplace(subject.id, subject);
  for (const Subject& subject : chosen) others.erase(subject.id);
  std::vector<Subject> subjects = chosen;
  if (others.empty()) return subjects;
  BucketSets sets(database, command.filter);
  for (const Subject& subject : chosen) {
    for (const Bucket& bucket : sets.load(subject, bucket_sizes(command.selection, subject.problem))) {
      if (auto other = others.extract(database.subject_of_trial(bucket.trial.id).value())) {
        subjects.push_back(std::move(other.mapped()));
      }
    }
  }
  return subjects;
}

// Whether the file is a registry that the database could give again.
bool is_registry_of(const Database& database, const std::filesystem::path& path) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent) || !is_registry_file(path)) return false;
  try {
    for (const Archive& archive : read_registry(path)) {
      for (const ArchivedSearch& search : archive.searches) {
        const auto is_held = [&](const ArchivedTrial& trial) { return database.holds(search.uid, trial.sequence); };
        if (!std::ranges::all_of(search.trials, is_held)) return false;
      }
    }
    return true;
  } catch (const BadInput&) {  // it is damaged, or a newer release's
    return false;
  }
}

// The files of the earlier export, but for its manifest.
std::vector<std::filesystem::path> earlier_library(const std::filesystem::path& folder) {
  if (folder == kStandardOutput) throw BadInput("a library is a folder, so -o - cannot print it. Give -o a path.");
  if (auto files = files_of_library(folder)) return std::move(*files);
  if (holds_no_file(folder)) return {};
  throw BadInput(fmt::format("'{}' exists, and is not an exported library. Give -o a new folder.", folder.string()));
}

bool is_nni_export(const std::filesystem::path& path) {
  const std::optional<NniExperiment> experiment = read_nni_experiment(path);
  return experiment && experiment->tuner == kOwnTuner;
}

void report_collection(const std::filesystem::path& path, const std::string& content, i64 unmeasured) {
  print_notice(
      printable(fmt::format("Wrote {} ({}{})", path.string(), content,
                            unmeasured == 0 ? "" : fmt::format("; unmeasured and unverified: {}", unmeasured))));
}

}  // namespace

TrialFilter filter_for(const ExportCommand& command, const Format& format) {
  if (format.portable_only && command.extended) {
    throw BadInput(fmt::format("--format {} takes only plain kernels. Leave out --extended.", format.name));
  }
  TrialFilter filter = command.filter;
  filter.plain_only = filter.plain_only || (format.plain_by_default && !command.extended);
  if (filter.plain_only && !command.selection.batches.empty()) {
    throw BadInput(
        "--batches needs a launcher, which a plain kernel lacks. Use --format cuda, or info with --extended.");
  }
  return filter;
}

Subject only_subject(const std::vector<Subject>& subjects, std::string_view other_cure) {
  const auto is_first = [&](const Subject& subject) { return subject.id == subjects.front().id; };
  if (std::all_of(subjects.begin(), subjects.end(), is_first)) return subjects.front();
  for (const Subject& subject : subjects) {
    print_notice(
        fmt::format("  {} on {}", describe(subject.problem, layer_names(subject)), printable(subject.device.name)));
  }
  throw BadInput(fmt::format("these {} results fit. Choose one with problem flags, --layer or --target{}.",
                             subjects.size(), other_cure));
}

std::vector<Subject> dense_products_among(std::vector<Subject> subjects, std::string_view format) {
  const auto others = std::ranges::stable_partition(subjects, is_dense_product, &Subject::problem);
  const std::string rule = fmt::format("--format {} takes only convolutions and GEMMs of dense tensors", format);
  if (others.size() == subjects.size()) {
    throw BadInput(fmt::format("{}, not {}. Use --format cuda.", rule, to_flags(subjects.front().problem)));
  }
  for (const Subject& other : others) {
    print_notice(fmt::format("Left out {}: {}.", describe(other.problem, layer_names(other)), rule));
  }
  subjects.erase(others.begin(), others.end());
  return subjects;
}

std::vector<Subject> subjects_to_export(const ExportCommand& command, const Database& database,
                                        const TrialFilter& filter) {
  std::vector<Subject> subjects = select_subjects(database, command.selection);
  if (!states_problems(command.selection)) subjects = without_former_layers(database, subjects);
  const auto has_winner = [&](const Subject& subject) { return database.winner(subject.id, filter).has_value(); };
  if (filter.plain_only && std::any_of(subjects.begin(), subjects.end(), has_winner)) return subjects;
  return without_smaller_buckets(database, std::move(subjects), command.selection.batches);
}

std::vector<Bucket> buckets_to_export(const ExportCommand& command, BucketSets& sets, const Subject& subject,
                                      const TrialFilter& filter) {
  if (filter.plain_only || command.trial) return {};
  return sets.load(subject, bucket_sizes(command.selection, subject.problem));
}

std::vector<std::filesystem::path> export_registry(const ExportCommand& command, const Database& database) {
  const std::filesystem::path path = command.output.value_or("registry.json");
  Outputs outputs = outputs_for(command.selection, command.output);
  if (is_registry_of(database, path)) outputs.mark_as_earlier_output(path);
  outputs.check(path);
  if (command.name) throw BadInput("a registry's kernels have no names yet. Give --name when you export from it.");
  std::vector<RegistryEntry> entries;
  i64 unmeasured = 0;
  for (const Result& winner : winners_of(database, registry_subjects(command, database), command.filter)) {
    entries.push_back(registry_entry(database, winner.subject, command.filter));
    unmeasured += winner.trial.latency_ms ? 0 : 1;
  }
  outputs.write(path, registry_text(entries));
  report_collection(path, fmt::format("entries: {}", entries.size()), unmeasured);
  return {path};
}

std::vector<std::filesystem::path> export_library(const ExportCommand& command, const Database& database) {
  Library library{.name = command.name.value_or("kernels"), .layers = {}, .kernels = {}, .nodes = {}};
  const std::filesystem::path folder = command.output.value_or(library.name);
  const Selection& selection = command.selection;
  Outputs outputs = outputs_for(selection, command.output);
  const std::vector<std::filesystem::path> earlier = earlier_library(folder);
  outputs.mark_as_earlier_output(folder / kLibraryManifest);
  const std::vector<Subject> subjects = joined_by_id(subjects_to_export(command, database, command.filter));
  BucketSets sets(database, command.filter);
  std::vector<Subject> served;
  for (const auto& [subject, trial] : winners_of(database, subjects, command.filter)) {
    library.kernels.push_back(load_kernel(database, subject, trial, library.kernel_name(subject)));
    library.kernels.back().buckets = buckets_to_export(command, sets, subject, command.filter);
    served.push_back(subject);
  }
  library.layers = layers_of(served);
  if (selection.workload && is_onnx_model(*selection.workload)) {
    library.nodes = read_model_nodes(*selection.workload, workload_flags(selection));
  }
  const std::vector<OutputFile> files = render_library(library);
  outputs.replace_folder(folder, files, earlier);
  report_collection(folder, fmt::format("layers: {}; kernels: {}", library.layers.size(), library.kernels.size()),
                    std::count_if(library.kernels.begin(), library.kernels.end(),
                                  [](const ExportedKernel& kernel) { return !kernel.measured(); }));
  return paths_of(files, folder);
}

std::vector<std::filesystem::path> export_nni_tables(const ExportCommand& command, const Database& database) {
  if (command.all || command.name || !command.selection.batches.empty()) {
    throw BadInput("--format nni writes the trials of one problem. Leave out --all, --name and --batches.");
  }
  const std::filesystem::path path = command.output.value_or("experiment.sqlite");
  Outputs outputs = outputs_for(command.selection, command.output);
  const bool is_earlier_export = is_nni_export(path);
  if (is_earlier_export) outputs.mark_as_earlier_output(path);
  outputs.check(path);
  if (!is_earlier_export && !is_stream(path) && std::filesystem::is_regular_file(path) &&
      !std::filesystem::is_empty(path)) {
    throw BadInput(fmt::format("'{}' exists, and is not an earlier export. Give -o a new file.", path.string()));
  }
  const std::vector<Subject> subjects = prefer_one_gpu(database, select_subjects(database, command.selection));
  const Subject subject = only_subject(dense_products_among(subjects, kNniFormat), "");
  const Trial winner = winners_of(database, {subject}, command.filter).front().trial;
  outputs.write(path, as_nni_file(database, subject, command.filter));
  print_notice(printable(fmt::format("Wrote {}: the trials of {} on {}{}", path.string(), to_flags(subject.problem),
                                     subject.device.name,
                                     winner.latency_ms && !winner.stale ? "" : ", of which none has a metric")));
  return {path};
}

}  // namespace convtune
