// One subject's share of NNI's views, as the tables that NNI itself makes.
#include "nni/tables.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>

#include "nni/experiment.hpp"
#include "store/schema.hpp"

namespace convtune {
namespace {

constexpr const char* kNniTables = R"sql(
CREATE TABLE TrialJobEvent (timestamp integer, trialJobId text, event text, data text, logPath text,
  sequenceId integer, message text, environmentId text);
CREATE INDEX TrialJobEvent_trialJobId ON TrialJobEvent (trialJobId);
CREATE INDEX TrialJobEvent_event ON TrialJobEvent (event);
CREATE TABLE MetricData (timestamp integer, trialJobId text, parameterId text, type text, sequence integer, data text);
CREATE INDEX MetricData_trialJobId ON MetricData (trialJobId);
CREATE INDEX MetricData_type ON MetricData (type);
CREATE TABLE ExperimentProfile (params text, id text, execDuration integer, startTime integer, endTime integer,
  logDir text, nextSequenceId integer, revision integer);
CREATE INDEX ExperimentProfile_id ON ExperimentProfile (id);
)sql";

// A trial's sequenceId is its place among `trials`.
void copy_events(const Connection& from, const std::set<i64>& trials, const Connection& to) {
  Statement rows = from.query(
      "SELECT sequenceId + 1, timestamp, event, data, message FROM TrialJobEvent WHERE sequenceId + 1 BETWEEN ? AND ? "
      "ORDER BY sequenceId, event != 'WAITING'",
      *trials.begin(), *trials.rbegin());
  i64 sequence = -1;
  while (rows.step()) {
    if (!trials.contains(rows.integer(0))) continue;
    if (rows.text(2) == "WAITING") ++sequence;
    to.execute("INSERT INTO TrialJobEvent VALUES (?, ?, ?, nullif(?, ''), NULL, ?, nullif(?, ''), NULL)",
               rows.integer(1), rows.text(0), rows.text(2), rows.text(3), sequence, rows.text(4));
  }
}

// Not from the view, whose metrics are those that the unfiltered winner leaves.
void copy_metrics(const Connection& from, const std::set<i64>& trials, i64 winner, const Connection& to) {
  Statement rows = from.query(
      fmt::format("SELECT t.id, t.ended_ms, t.latency_ms FROM sound_trials w JOIN sound_trials t USING (subject_id) "
                  "WHERE w.id = ? AND {} ORDER BY t.id",
                  kHasMetric),
      winner);
  while (rows.step()) {
    if (!trials.contains(rows.integer(0))) continue;
    to.execute("INSERT INTO MetricData VALUES (?2, ?1, ?1, 'FINAL', 0, ?3)", rows.text(0), rows.integer(1),
               '"' + rows.text(2) + '"');
  }
}

void add_profile(const Connection& from, const Subject& subject, i64 trials, const Connection& to) {
  const Json profile = {{"experimentName", fmt::format("{} on {}", to_flags(subject.problem), subject.device.name)},
                        {"tuner", {{"name", kOwnTuner}, {"classArgs", {{"optimize_mode", "minimize"}}}}}};
  Statement searches = from.query(
      "SELECT substr(min(uid), 1, 8), sum(finished_ms - started_ms) / 1000, min(started_ms), max(finished_ms) "
      "FROM searches WHERE subject_id = ?",
      subject.id);
  searches.step();
  to.execute("INSERT INTO ExperimentProfile VALUES (?, ?, ?, ?, nullif(?, 0), '', ?, 0)", profile.dump(),
             searches.text(0), searches.integer(1), searches.integer(2), searches.integer(3), trials);
}

}  // namespace

std::string as_nni_file(const Database& database, const Subject& subject, const TrialFilter& filter) {
  const i64 best = database.winner(subject.id, filter).value().id;
  std::set<i64> admitted;
  for (const Trial& trial : database.trials(subject.id)) {
    if (filter.admits(trial)) admitted.insert(trial.id);
  }
  const Connection file;
  file.execute_script(kNniTables);
  copy_events(database.connection(), admitted, file);
  copy_metrics(database.connection(), admitted, best, file);
  add_profile(database.connection(), subject, std::ssize(admitted), file);
  return file.bytes();
}

}  // namespace convtune
