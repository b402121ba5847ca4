#pragma once

#include <optional>
#include <string>
#include <vector>

#include "export/outputs.hpp"
#include "problem/parse.hpp"
#include "problem/workload.hpp"
#include "store/database.hpp"
#include "store/hints.hpp"
#include "support/error.hpp"

namespace convtune {

// The flags that say which problems, on which GPUs, in which database.
struct Selection {
  std::string database = kDefaultDatabase;
  ProblemFlags problem;
  std::optional<std::string> workload;
  std::optional<std::string> layer;
  std::optional<std::string> target;
  std::vector<i64> batches{};  // the buckets of a dynamic batch, from the smallest
  std::optional<std::string> min_shapes{}, max_shapes{};
};

// The guard on the files that a command writes. `named` is the value of -o.
inline Outputs outputs_for(const Selection& selection, const std::optional<std::string>& named,
                           const std::vector<std::optional<std::string>>& other_inputs = {}) {
  return {selection.database, selection.workload, named, other_inputs};
}

// The problems that the flags state, or none. A shape takes its name from --layer; a workload is narrowed by it.
std::vector<Layer> stated_layers(const Selection& selection);

BadInput no_problem_error();

// The stored subjects that fit, in the workload's order and under its names if there is one. Stated layers that are
// not stored get a notice. --layer alone takes the problem that the name means now. Throws BadInput if nothing fits.
std::vector<Subject> select_subjects(const Database& database, const Selection& selection);

// Leaves out, with a notice, the subjects whose names all mean other problems now. Throws BadInput if that is all of
// them.
std::vector<Subject> without_former_layers(const Database& database, const std::vector<Subject>& subjects);

// Whether the flags say what to compute, so that no stored name has to.
inline bool states_problems(const Selection& selection) {
  return selection.workload || selection.problem != ProblemFlags{};
}

// None if the driver is absent or fails.
std::vector<Device> gpus_here();

// Of several GPUs, keeps the one in this machine; failing that, drops a problem's unmeasured GPUs if it has others.
std::vector<Subject> prefer_one_gpu(const Database& database, std::vector<Subject> subjects);

// A stored trial, with what it belongs to.
struct Result {
  Subject subject;
  Trial trial;
};

// Explains why the subject has no winner under the filter, and which search would give it one.
std::string no_winner_message(const Database& database, const Subject& subject, const TrialFilter& filter);

// Subjects without a winner get a notice. Throws Error if none has one.
std::vector<Result> winners_of(const Database& database, const std::vector<Subject>& subjects,
                               const TrialFilter& filter);

// Throws BadInput for a family that does not exist.
void check_filter(const TrialFilter& filter);

std::string regime_cell(const Trial& trial);          // empty for the default
std::string layer_names(const Subject& subject);      // two, or the first and a count
std::string all_layer_names(const Subject& subject);  // separated by spaces
std::string describe(const Problem& problem, const std::string& layer);

}  // namespace convtune
