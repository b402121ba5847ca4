// `best` and `trials` on a database that NNI wrote.
#include <fmt/core.h>

#include "cli/json_output.hpp"
#include "cli/nni_commands.hpp"
#include "cli/table.hpp"
#include "cli/terminal.hpp"
#include "store/hints.hpp"

namespace convtune {
namespace {

// As --config takes them, if it can.
std::string parameters_cell(const NniTrial& trial) {
  try {
    return to_string(trial.config());
  } catch (const BadInput&) {
    return trial.parameters;
  }
}

Table nni_table(const std::vector<NniTrial>& trials) {
  Table table({{"trial"}, {"status"}, {"latency", Table::Kind::number}, {"params"}, {"reason"}});
  for (const NniTrial& trial : trials) {
    table.add({trial.job, trial.outcome(), trial.metric ? fmt::format("{}", *trial.metric) : "", parameters_cell(trial),
               trial.message});
  }
  return table;
}

void print_nni_table(const NniExperiment& experiment, const std::vector<NniTrial>& trials) {
  fmt::print("NNI experiment; trials: {}. Latency is the metric that a trial reported, and the {} wins.\n",
             experiment.trials.size(), experiment.maximise ? "largest" : "smallest");
  nni_table(trials).print();
}

}  // namespace

void refuse_nni_filter(const TrialFilter& filter, const Selection& selection) {
  if (filter.family.empty() && !filter.plain_only && !filter.regime) return;
  throw BadInput(fmt::format("NNI wrote '{}', and records no family, ABI or timing regime. Leave out {}.",
                             selection.database,
                             filter.regime ? "--cache and --data" : (filter.plain_only ? "--plain" : "--family")));
}

void check_nni_selection(const Selection& selection, const TrialFilter& filter) {
  refuse_nni_filter(filter, selection);
  if (stated_layers(selection).empty() && !selection.layer && !selection.target) return;
  print_notice(fmt::format("NNI records no problem or GPU, so this covers all of '{}'.", selection.database));
}

NniTrial best_nni_trial(const NniExperiment& experiment, const Selection& selection) {
  const std::vector<NniTrial> ranked = experiment.ranked();
  if (!ranked.empty()) return ranked.front();
  if (experiment.trials.empty()) throw Error(fmt::format("NNI stored no trials in '{}'.", selection.database));
  throw Error(fmt::format("no trial in '{}' succeeded with a finite final metric. `{}` lists them.", selection.database,
                          command_on(selection.database, "trials")));
}

void print_nni_best(const BestCommand& command, const NniExperiment& experiment) {
  check_nni_selection(command.selection, command.filter);
  const std::vector<NniTrial> best = {best_nni_trial(experiment, command.selection)};
  if (command.json) {
    print_json(best);
  } else {
    print_nni_table(experiment, best);
  }
}

void print_nni_trials(const TrialsCommand& command, const NniExperiment& experiment) {
  check_nni_selection(command.selection, command.filter);
  if (command.json) {
    print_json(experiment.trials);
  } else if (command.csv) {
    nni_table(experiment.trials).print_csv();
  } else {
    print_nni_table(experiment, experiment.trials);
  }
}

}  // namespace convtune
