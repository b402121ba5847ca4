// NNI keeps no table of trials: their events are replayed in the order of writing, as NNI itself does.
#include "nni/experiment.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "nni/columns.hpp"
#include "space/parameters.hpp"
#include "store/schema.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

constexpr std::string_view kNoParameters = "{}";

bool has_column(const Connection& connection, std::string_view table, std::string_view column) {
  return connection.integer("SELECT 1 FROM pragma_table_info(?) WHERE name = ? COLLATE NOCASE", table, column)
      .has_value();
}

void require_columns(const Connection& connection, std::string_view table, const std::vector<std::string>& columns) {
  for (const std::string& column : columns) {
    if (has_column(connection, table, column)) continue;
    throw BadInput(fmt::format("'{}' has NNI's table {}, but without its column {}. Give the file as NNI wrote it.",
                               connection.path(), table, column));
  }
}

void read_profile(const Connection& connection, NniExperiment& experiment) {
  if (!connection.integer("SELECT 1 FROM pragma_table_info('ExperimentProfile')")) return;
  require_columns(connection, "ExperimentProfile", {"params", "revision"});
  Statement row = connection.query("SELECT params FROM ExperimentProfile ORDER BY revision DESC, rowid DESC");
  if (!row.step()) return;
  const std::optional<NniTuner> tuner = tuner_in(row.text(0));
  if (!tuner) {
    throw BadInput(
        fmt::format("the latest profile in '{}' is not JSON, so its optimize_mode is unknown. Mend or delete "
                    "that row of ExperimentProfile.",
                    connection.path()));
  }
  const std::string mode = lowercase(tuner->optimize_mode);
  if (!mode.empty() && mode != "minimize" && mode != "maximize") {
    throw BadInput(fmt::format("'{}' has the optimize_mode '{:.40}'. Make it minimize or maximize.", connection.path(),
                               tuner->optimize_mode));
  }
  experiment.tuner = tuner->name;
  experiment.maximise = mode == "maximize";
}

// Other events, such as ADD_HYPERPARAMETER, leave the status as it was.
std::optional<std::string> status_after(const std::string& event) {
  constexpr std::array kStatuses = {"UNKNOWN", "WAITING",       "RUNNING",      "SUCCEEDED",
                                    "FAILED",  "USER_CANCELED", "SYS_CANCELED", "EARLY_STOPPED"};
  if (std::find(kStatuses.begin(), kStatuses.end(), event) != kStatuses.end()) return event;
  if (event == "USER_TO_CANCEL") return "USER_CANCELED";
  if (event == "ADD_CUSTOMIZED") return "WAITING";
  return std::nullopt;
}

// The text of each trial's first final metric.
std::map<std::string, std::string> final_metrics(const Connection& connection) {
  require_columns(connection, "MetricData", {"trialJobId", "type", "data"});
  std::map<std::string, std::string> metrics;
  Statement rows = connection.query("SELECT trialJobId, data FROM MetricData WHERE type = 'FINAL' ORDER BY rowid");
  while (rows.step()) metrics.try_emplace(rows.text(0), rows.text(1));
  return metrics;
}

std::vector<NniTrial> replay_events(const Connection& connection) {
  require_columns(connection, "TrialJobEvent", {"trialJobId", "event", "data"});
  Statement rows = connection.query(
      fmt::format("SELECT trialJobId, event, data, {} FROM TrialJobEvent WHERE trialJobId != '' ORDER BY rowid",
                  has_column(connection, "TrialJobEvent", "message") ? "message" : "NULL"));
  std::vector<NniTrial> trials;
  std::map<std::string, size_t> places;
  while (rows.step()) {
    const auto [place, is_new] = places.try_emplace(rows.text(0), trials.size());
    if (is_new) trials.push_back({place->first, "UNKNOWN", "", std::string(kNoParameters), std::nullopt});
    NniTrial& trial = trials[place->second];
    trial.status = status_after(rows.text(1)).value_or(trial.status);
    if (const std::string data = rows.text(2); !data.empty() && trial.parameters == kNoParameters) {
      const std::optional<std::string> parameters = parameters_in(data);
      trial.parameters = parameters.value_or(trial.parameters);
      if (!parameters) trial.message = "its parameters are damaged JSON";
    }
    if (std::string message = rows.text(3); !message.empty()) trial.message = std::move(message);
  }
  return trials;
}

}  // namespace

std::string NniTrial::outcome() const {
  if (metric) return "ok";
  return status == "SUCCEEDED" ? "no_metric" : lowercase(status);
}

Config NniTrial::config() const {
  Config config;
  for (const Parameter& parameter : parse_parameters(as_search_space(parameters))) {
    config.set(parameter.name, parameter.values.front());
  }
  return config;
}

std::vector<NniTrial> NniExperiment::ranked() const {
  std::vector<NniTrial> ranked = trials;
  std::erase_if(ranked, [](const NniTrial& trial) { return !trial.metric; });
  std::stable_sort(ranked.begin(), ranked.end(), [&](const NniTrial& a, const NniTrial& b) {
    return maximise ? a.metric > b.metric : a.metric < b.metric;
  });
  return ranked;
}

std::optional<NniExperiment> read_nni_experiment(const std::filesystem::path& path) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return std::nullopt;
  try {
    const Connection connection(path, false);
    if (!has_nni_tables(connection)) return std::nullopt;
    NniExperiment experiment{.tuner = "", .trials = replay_events(connection)};
    read_profile(connection, experiment);
    const std::map<std::string, std::string> metrics = final_metrics(connection);
    for (NniTrial& trial : experiment.trials) {
      const auto metric = metrics.find(trial.job);
      if (trial.status == "SUCCEEDED" && metric != metrics.end()) trial.metric = metric_in(metric->second);
    }
    return experiment;
  } catch (const NotSqlite&) {
    return std::nullopt;
  }
}

}  // namespace convtune
