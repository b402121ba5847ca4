#include "cli/selection.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <span>

#include "cli/batches.hpp"
#include "cli/terminal.hpp"
#include "export/layer_names.hpp"
#include "gpu/devices.hpp"
#include "import/workload.hpp"
#include "layers/model_workload.hpp"
#include "search/search.hpp"
#include "space/space.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

std::string first_few(const std::vector<std::string>& names, size_t most, std::string_view separator) {
  if (names.size() <= most + 1) return fmt::to_string(fmt::join(names, separator));
  return fmt::format("{} and {} more", fmt::join(std::span(names).first(most), separator), names.size() - most);
}

std::string advice(const std::string& word, const std::vector<std::string>& choices) {
  if (const auto near = closest_word(word, choices)) return fmt::format("Did you mean '{}'?", printable(*near));
  if (choices.empty()) return "Only a search with --workload or --layer gives names.";
  constexpr size_t kMostChoices = 12;
  return fmt::format("Choose one of: {}.", printable(first_few(choices, kMostChoices, ", ")));
}

// Narrows `subjects` to those that are wanted, unless none is.
template <class Predicate>
bool narrow(std::vector<Subject>& subjects, Predicate wanted) {
  std::vector<Subject> kept;
  std::copy_if(subjects.begin(), subjects.end(), std::back_inserter(kept), wanted);
  if (kept.empty()) return false;
  subjects = std::move(kept);
  return true;
}

std::vector<std::string> gpu_names(const std::vector<Subject>& subjects) {
  std::set<std::string> names;
  for (const Subject& subject : subjects) names.insert(subject.device.name);
  return {names.begin(), names.end()};
}

std::vector<std::string> words_of_gpu(const std::string& name) { return words(lowercase(name), " -_"); }

std::string squeezed(const std::string& gpu) { return fmt::to_string(fmt::join(words_of_gpu(gpu), "")); }

// A GPU answers to whole words of its name: "rtx4090" finds "NVIDIA GeForce RTX 4090", and "a10" finds no A100.
bool answers_to(const std::string& gpu, const std::string& target) {
  // After a model's number, these make it another model: an RTX 4070 Ti is no RTX 4070.
  constexpr std::array kOtherModel = {"ti", "super", "d", "ada", "laptop"};
  const std::vector<std::string> parts = words_of_gpu(gpu);
  for (auto first = parts.begin(); first != parts.end(); ++first) {
    std::string run;
    for (auto next = first; next != parts.end();) {
      run += *next++;
      if (run == target && (next == parts.end() || std::ranges::count(kOtherModel, *next) == 0)) return true;
    }
  }
  return false;
}

void narrow_to_target(std::vector<Subject>& subjects, const std::string& target, const std::string& database) {
  const std::string wanted = squeezed(target);
  if (narrow(subjects, [&](const Subject& subject) { return squeezed(subject.device.name) == wanted; })) return;
  if (narrow(subjects, [&](const Subject& subject) { return answers_to(subject.device.name, wanted); })) return;
  throw BadInput(
      fmt::format("'{}' has no results for the GPU '{}'. {}", database, target, advice(target, gpu_names(subjects))));
}

void narrow_to_layer(std::vector<Subject>& subjects, const std::string& layer, const std::string& database) {
  if (narrow(subjects, [&](const Subject& subject) { return contains(subject.layers, layer); })) {
    for (Subject& subject : subjects) subject.layers = {layer};
    return;
  }
  std::vector<std::string> names;
  for (const Subject& subject : subjects) names.insert(names.end(), subject.layers.begin(), subject.layers.end());
  throw BadInput(fmt::format("'{}' has no layer '{}'. {}", database, layer, advice(layer, names)));
}

// Flags cannot state attention or a model's kernel, but its JSON is a workload.
std::string search_command(const Subject& subject, const Database& database) {
  const std::string path = database.path();
  if (flags_can_state(subject.problem)) return command_on(path, "search " + to_flags(subject.problem));
  return fmt::format("printf %s {} | {}", shell_word(Json(subject.problem).dump()),
                     command_on(path, "search --workload /dev/stdin"));
}

std::string search_command(const Problem& problem, const Selection& selection) {
  if (flags_can_state(problem)) return command_on(selection.database, "search " + to_flags(problem));
  std::string arguments = "search --workload " + shell_word(selection.workload.value());
  for (const ValueFlag& flag : value_flags()) {
    if (const auto& value = selection.problem.*flag.field)
      arguments += fmt::format(" --{} {}", flag.name, shell_word(*value));
  }
  return command_on(selection.database, arguments);
}

// Without a GPU, a search is for the default target unless it names another.
std::string target_flag(const Device& device) {
  for (const std::string& target : target_names()) {
    if (target_device(target).name != device.name || target == kDefaultTarget) continue;
    return gpus_here().empty() ? " --target " + target : "";
  }
  return "";
}

// The stored subjects, by their problem at a batch of 1, and then by their batch.
class SubjectIndex {
 public:
  using ByBatch = std::map<i64, std::vector<const Subject*>>;

  explicit SubjectIndex(const std::vector<Subject>& subjects) {
    for (const Subject& subject : subjects) at_any_batch(subject.problem)[subject.problem.batch()].push_back(&subject);
  }

  ByBatch& at_any_batch(const Problem& problem) { return subjects_[canonical_key(problem.with_batch(1))]; }

 private:
  std::map<std::string, ByBatch> subjects_;
};

std::string no_trials_message(const Layer& layer, const SubjectIndex::ByBatch& stored, const Selection& selection,
                              const std::string& target) {
  constexpr size_t kMostBatches = 12;
  std::vector<std::string> batches;
  for (const auto& [batch, subjects] : stored) batches.push_back(std::to_string(batch));
  return fmt::format(
      "'{}' has no trials of {}{}. First run: {}{}", selection.database, describe(layer.problem, layer.name),
      batches.empty() ? "" : fmt::format(", except at a batch of {}", first_few(batches, kMostBatches, " or ")),
      search_command(layer.problem, selection), target);
}

std::vector<Subject> subjects_of(const std::vector<Layer>& layers, const std::vector<Subject>& stored,
                                 const Selection& selection) {
  SubjectIndex index(stored);
  const std::string target = selection.target ? target_flag(stored.front().device) : "";
  std::vector<Subject> subjects;
  std::vector<std::string> missing;
  for (Layer layer : layers) {
    const SubjectIndex::ByBatch& by_batch = index.at_any_batch(layer.problem);
    // A search with --batches ignores the problem's own batch.
    if (!selection.batches.empty() && !by_batch.contains(layer.problem.batch()) && !model_batch(selection)) {
      layer.problem = layer.problem.with_batch(selection.batches.back());
    }
    const auto found = by_batch.find(layer.problem.batch());
    if (found == by_batch.end()) {
      missing.push_back(no_trials_message(layer, by_batch, selection, target));
      continue;
    }
    for (const Subject* subject : found->second) {
      subjects.push_back({subject->id, subject->problem, layer.name.empty() ? subject->layers : std::vector{layer.name},
                          subject->device});
    }
  }
  if (subjects.empty()) throw BadInput(missing.front());
  for (const std::string& message : missing) print_notice(message);
  return subjects;
}

}  // namespace

std::vector<Subject> without_former_layers(const Database& database, const std::vector<Subject>& subjects) {
  std::vector<Subject> renamed = subjects;
  drop_former_names(database, renamed);
  std::vector<Subject> current;
  for (size_t i = 0; i < subjects.size(); ++i) {
    if (subjects[i].layers.empty() || !renamed[i].layers.empty()) {
      current.push_back(std::move(renamed[i]));
      continue;
    }
    print_notice(fmt::format("Left out {} on {}: a later search gave that name to another problem.",
                             describe(subjects[i].problem, layer_names(subjects[i])), subjects[i].device.name));
  }
  if (!current.empty()) return current;
  throw BadInput(
      "no result is left. Tune the layer as it is now, or choose an earlier one with --workload or problem flags.");
}

std::vector<Device> gpus_here() {
  try {
    return find_gpus().devices;
  } catch (const GpuUnusable&) {  // reading a database needs no working driver
    return {};
  }
}

std::vector<Layer> stated_layers(const Selection& selection) {
  if (!selection.workload) {
    if (selection.problem == ProblemFlags{}) return {};
    return {Layer{selection.layer.value_or(""), parse_problem(selection.problem)}};
  }
  auto [layers, left_out, notices] = read_workload_or_model(*selection.workload, workload_flags(selection));
  for (const std::string& notice : notices) print_notice(printable(notice));
  if (!left_out.empty()) {
    print_notice(fmt::format("Left out of the workload: {}. To see what and why, run: convtune workload {}",
                             left_out.size(), shell_word(*selection.workload)));
  }
  if (!selection.layer) return layers;
  std::vector<std::string> names;
  names.reserve(layers.size());
  for (const Layer& layer : layers) names.push_back(layer.name);
  std::erase(names, "");
  std::erase_if(layers, [&](const Layer& layer) { return layer.name != *selection.layer; });
  if (layers.empty()) {
    throw BadInput(fmt::format("'{}' has no layer '{}'. {}", *selection.workload, *selection.layer,
                               advice(*selection.layer, names)));
  }
  return layers;
}

BadInput no_problem_error() {
  return BadInput(
      "no problem is given. Use --shape N,C,H,W,F,K,S,P, --shape1d, --shape3d, --gemm, --map, --reduce or --workload "
      "FILE.");
}

std::vector<Subject> select_subjects(const Database& database, const Selection& selection) {
  const std::vector<Layer> layers = stated_layers(selection);
  std::vector<Subject> subjects = database.subjects();
  if (subjects.empty())
    throw BadInput(fmt::format("'{}' holds no trials. Run `{}` first.", selection.database,
                               command_on(selection.database, "search PROBLEM")));
  if (selection.target) narrow_to_target(subjects, *selection.target, selection.database);
  if (!layers.empty()) return subjects_of(layers, subjects, selection);
  if (!selection.layer) return subjects;
  narrow_to_layer(subjects, *selection.layer, selection.database);
  return without_former_layers(database, subjects);
}

std::vector<Subject> prefer_one_gpu(const Database& database, std::vector<Subject> subjects) {
  if (gpu_names(subjects).size() == 1) return subjects;  // starting the driver is slow
  for (const Device& gpu : gpus_here()) {
    if (narrow(subjects, [&](const Subject& subject) { return subject.device.name == gpu.name; })) return subjects;
  }
  const auto is_measured = [&](const Subject& subject) {
    const std::optional<Trial> winner = database.winner(subject.id);
    return winner && winner->latency_ms;
  };
  std::set<std::string> measured;
  for (const Subject& subject : subjects) {
    if (is_measured(subject)) measured.insert(canonical_key(subject.problem));
  }
  std::erase_if(subjects, [&](const Subject& subject) {
    return measured.contains(canonical_key(subject.problem)) && !is_measured(subject);
  });
  return subjects;
}

std::string no_winner_message(const Database& database, const Subject& subject, const TrialFilter& filter) {
  const bool any_family = filter.family.empty();
  return fmt::format("no working {}{}kernel is stored for {} on {}.\nTo look for one, run: {}{}{}{}{}",
                     filter.plain_only ? "plain " : "", any_family ? "" : filter.family + " ",
                     describe(subject.problem, layer_names(subject)), printable(subject.device.name),
                     search_command(subject, database), filter.plain_only ? " --plain" : "",
                     any_family ? "" : " --family " + filter.family, regime_flags(filter.regime.value_or(Regime())),
                     target_flag(subject.device));
}

std::vector<Result> winners_of(const Database& database, const std::vector<Subject>& subjects,
                               const TrialFilter& filter) {
  check_filter(filter);
  std::vector<Result> winners;
  std::vector<std::string> missing;
  for (const Subject& subject : subjects) {
    if (std::optional<Trial> winner = database.winner(subject.id, filter)) {
      if (winner->stale) {
        print_notice(fmt::format(
            "Trial {} is stale: the templates or the compiler have changed. To replace it, run: {}{}{}", winner->id,
            search_command(subject, database), regime_flags(winner->regime), target_flag(subject.device)));
      }
      winners.push_back({subject, std::move(*winner)});
    } else {
      missing.push_back(no_winner_message(database, subject, filter));
    }
  }
  if (winners.empty()) throw Error(missing.at(0));
  for (const std::string& message : missing) print_notice(message);
  return winners;
}

void check_filter(const TrialFilter& filter) {
  if (filter.family.empty() || contains(family_names(), filter.family)) return;
  throw BadInput(fmt::format("there is no family '{}'. {}", filter.family, advice(filter.family, family_names())));
}

std::string regime_cell(const Trial& trial) { return trial.regime == Regime() ? "" : to_string(trial.regime); }

std::string layer_names(const Subject& subject) { return first_few(subject.layers, 1, " "); }

std::string all_layer_names(const Subject& subject) { return fmt::to_string(fmt::join(subject.layers, " ")); }

std::string describe(const Problem& problem, const std::string& layer) {
  return layer.empty() ? to_flags(problem) : fmt::format("{} ({})", printable(layer), to_flags(problem));
}

}  // namespace convtune
