#include <fmt/core.h>

#include "store/database.hpp"
#include "store/sqlite.hpp"
#include "store/stored_json.hpp"
#include "store/winner.hpp"

namespace convtune {
namespace {

constexpr std::string_view kTrialColumns =
    "id, family, params, program_hash, plain, status, reason, note, stage, latency_ms, spread_ms, registers,"
    " spilled_bytes, shared_bytes, predicted_rank";
constexpr int kTrialColumnCount = 15;

Trial read_trial(const Statement& row) {
  return {.id = row.integer(0),
          .family = row.text(1),
          .config = without_family(from_stored<Config>(row.text(2))),
          .program_hash = row.text(3),
          .plain = row.integer(4) != 0,
          .status = parse_status(row.text(5)),
          .reason = row.text(6),
          .note = row.text(7),
          .stage = parse_stage(row.text(8)),
          .latency_ms = row.real(9),
          .spread_ms = row.real(10),
          .registers = row.integer(11),
          .spilled_bytes = row.integer(12),
          .shared_bytes = row.integer(13),
          .predicted_rank = row.integer(14)};
}

std::vector<Trial> trials_where(const Connection& connection, std::string_view condition, i64 value) {
  Statement rows =
      connection.query(fmt::format("SELECT {} FROM trials WHERE {} ORDER BY id", kTrialColumns, condition), value);
  std::vector<Trial> trials;
  while (rows.step()) trials.push_back(read_trial(rows));
  return trials;
}

std::optional<Trial> first_of(const std::vector<Trial>& trials) {
  return trials.empty() ? std::nullopt : std::optional(trials.front());
}

}  // namespace

std::vector<Subject> Database::subjects() const {
  // Searches may describe one GPU model differently (from a file, or from the driver); the winner's description counts.
  Statement rows = connection_->query(
      "SELECT u.id, u.problem, s.device, u.problem_key FROM subjects u JOIN searches s ON s.id = coalesce("
      "  (SELECT search_id FROM trials WHERE id = u.winner_id), (SELECT max(id) FROM searches WHERE subject_id = "
      "u.id)) "
      "ORDER BY u.id");
  std::vector<Subject> subjects;
  while (rows.step()) {
    Subject subject{rows.integer(0), from_stored<Problem>(rows.text(1)), {}, from_stored<Device>(rows.text(2))};
    Statement layers = connection_->query("SELECT name FROM layers WHERE problem_key = ? ORDER BY rowid", rows.text(3));
    while (layers.step()) subject.layers.push_back(layers.text(0));
    subjects.push_back(std::move(subject));
  }
  return subjects;
}

i64 Database::subject_of_search(i64 search) const {
  return connection_->integer("SELECT subject_id FROM searches WHERE id = ?", search).value();
}

std::optional<i64> Database::subject_of_trial(i64 trial) const {
  return connection_->integer("SELECT subject_id FROM searches s JOIN trials t ON t.search_id = s.id WHERE t.id = ?",
                              trial);
}

std::optional<Trial> Database::winner(i64 subject, const TrialFilter& filter) const {
  const auto overall =
      first_of(trials_where(*connection_, "id = (SELECT winner_id FROM subjects WHERE id = ?)", subject));
  return !overall || filter.admits(*overall) ? overall : derive_winner(subject, filter);
}

std::optional<Trial> Database::derive_winner(i64 subject, const TrialFilter& filter) const {
  Statement rows = connection_->query(
      fmt::format("SELECT {}, search_id, compiler, regime FROM sound_trials "
                  "WHERE subject_id = ? AND program_id IS NOT NULL ORDER BY started_ms, search_id, sequence",
                  kTrialColumns),
      subject);
  std::vector<SearchLeaders> searches;
  std::optional<i64> last_search;
  while (rows.step()) {
    Trial trial = read_trial(rows);
    if (!filter.admits(trial)) continue;
    const i64 search = rows.integer(kTrialColumnCount);
    if (search != last_search)
      searches.push_back({rows.text(kTrialColumnCount + 1), rows.text(kTrialColumnCount + 2), {}});
    last_search = search;
    searches.back().trials.push_back(std::move(trial));
  }
  return pick_winner(searches);
}

std::vector<Trial> Database::trials(i64 subject) const {
  return trials_where(*connection_, "search_id IN (SELECT id FROM searches WHERE subject_id = ?)", subject);
}

std::optional<Trial> Database::trial(i64 id) const { return first_of(trials_where(*connection_, "id = ?", id)); }

std::optional<Program> Database::kept_program(i64 trial) const {
  Statement row = connection_->query(
      "SELECT source, plan, arch FROM programs WHERE id = (SELECT program_id FROM trials WHERE id = ?)", trial);
  if (!row.step()) return std::nullopt;
  return Program{row.text(0), from_stored<LaunchPlan>(row.text(1)), static_cast<int>(row.integer(2))};
}

}  // namespace convtune
