#include "cli/exporting.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/batches.hpp"
#include "cli/output_file.hpp"
#include "cli/terminal.hpp"
#include "export/buckets.hpp"
#include "export/library.hpp"
#include "store/registry.hpp"

namespace convtune {
namespace {

// A workload gives a subject once for each of its layers. This leaves it once, with all their names.
std::vector<Subject> joined_by_id(const std::vector<Subject>& subjects) {
  std::vector<Subject> joined;
  for (const Subject& subject : subjects) {
    auto same = std::find_if(joined.begin(), joined.end(), [&](const Subject& each) { return each.id == subject.id; });
    if (same == joined.end()) same = joined.insert(same, subject);
    for (const std::string& layer : subject.layers) {
      if (std::count(same->layers.begin(), same->layers.end(), layer) == 0) same->layers.push_back(layer);
    }
  }
  return joined;
}

// Those that fit, and the other buckets of their dynamic kernels.
std::vector<Subject> registry_subjects(const ExportCommand& command, const Database& database) {
  const std::vector<Subject> chosen = joined_by_id(select_subjects(database, command.selection));
  const std::vector<Subject> stored = database.subjects();
  std::vector<Subject> subjects = chosen;
  if (chosen.size() == stored.size()) return subjects;
  for (const Subject& subject : chosen) {
    const std::vector<i64> sizes = bucket_sizes(command.selection, subject.problem);
    for (const Bucket& bucket : load_buckets(database, subject, command.filter, sizes)) {
      const std::optional<i64> id = database.subject_of_trial(bucket.trial.id);
      const auto owns_it = [&](const Subject& each) { return each.id == id; };
      if (std::none_of(subjects.begin(), subjects.end(), owns_it)) {
        std::copy_if(stored.begin(), stored.end(), std::back_inserter(subjects), owns_it);
      }
    }
  }
  return subjects;
}

void require_library_folder(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  if (folder == kStandardOutput) throw BadInput("a library is a folder, so -o - cannot print it. Give -o a path.");
  if (!fs::exists(folder) || (fs::is_directory(folder) && fs::is_empty(folder))) return;
  if (fs::exists(folder / kLibraryManifest) && fs::exists(folder / "src/dispatch.cpp")) return;
  throw BadInput(fmt::format("'{}' exists, and is not an exported library. Give -o a new folder.", folder.string()));
}

void require_no_measurements(const std::filesystem::path& path) {
  if (path == kStandardOutput || !std::filesystem::is_regular_file(path) || std::filesystem::is_empty(path)) return;
  if (is_nni_export(path)) return;
  throw BadInput(fmt::format("'{}' exists, and is not an earlier export. Give -o a new file.", path.string()));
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

std::vector<Subject> subjects_to_export(const ExportCommand& command, const Database& database,
                                        const TrialFilter& filter) {
  std::vector<Subject> subjects = select_subjects(database, command.selection);
  const auto has_winner = [&](const Subject& subject) { return database.winner(subject.id, filter).has_value(); };
  if (filter.plain_only && std::any_of(subjects.begin(), subjects.end(), has_winner)) return subjects;
  return without_smaller_buckets(database, std::move(subjects), command.selection.batches);
}

ExportedKernel kernel_to_export(const ExportCommand& command, const Database& database, const Result& chosen,
                                const TrialFilter& filter, const std::string& name) {
  ExportedKernel kernel = load_kernel(database, chosen.subject, chosen.trial, name);
  if (!filter.plain_only && !command.trial) {
    kernel.buckets = load_buckets(database, chosen.subject, filter, bucket_sizes(command.selection, kernel.problem));
  }
  return kernel;
}

std::vector<std::filesystem::path> export_registry(const ExportCommand& command, const Database& database) {
  const std::filesystem::path path = command.output.value_or("registry.json");
  check_output_path(path, command.selection);
  if (command.name) throw BadInput("a registry's kernels have no names yet. Give --name when you export from it.");
  std::vector<RegistryEntry> entries;
  i64 unmeasured = 0;
  for (const Result& winner : winners_of(database, registry_subjects(command, database), command.filter)) {
    entries.push_back(registry_entry(database, winner.subject, command.filter));
    unmeasured += winner.trial.latency_ms ? 0 : 1;
  }
  write_output(path, registry_text(entries));
  report_collection(path, fmt::format("entries: {}", entries.size()), unmeasured);
  return {path};
}

std::vector<std::filesystem::path> export_library(const ExportCommand& command, const Database& database) {
  Library library{.name = command.name.value_or("kernels"), .layers = {}, .kernels = {}, .nodes = {}};
  const std::filesystem::path folder = command.output.value_or(library.name);
  require_library_folder(folder);
  const Selection& selection = command.selection;
  const std::vector<Subject> subjects = joined_by_id(subjects_to_export(command, database, command.filter));
  for (const Result& winner : winners_of(database, subjects, command.filter)) {
    const Subject& subject = winner.subject;
    library.kernels.push_back(
        kernel_to_export(command, database, winner, command.filter, library.kernel_name(subject)));
    add_layers(subject, library.layers);
  }
  if (selection.workload && is_onnx_model(*selection.workload)) {
    library.nodes = read_model_nodes(*selection.workload, workload_flags(selection));
  }
  const std::vector<OutputFile> files = render_library(library);
  write_folder(folder, files);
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
  check_output_path(path, command.selection);
  require_no_measurements(path);
  const Subject subject = only_subject(prefer_one_gpu(database, select_subjects(database, command.selection)), "");
  const Trial winner = winners_of(database, {subject}, command.filter).front().trial;
  write_output(path, database.as_nni_file(subject, command.filter));
  print_notice(printable(fmt::format("Wrote {}: the trials of {} on {}{}", path.string(), to_flags(subject.problem),
                                     subject.device.name,
                                     winner.latency_ms && !winner.stale ? "" : ", of which none has a metric")));
  return {path};
}

}  // namespace convtune
