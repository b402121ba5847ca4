#include <fmt/core.h>

#include <map>

#include "store/database.hpp"
#include "store/sqlite.hpp"
#include "store/stored_json.hpp"
#include "store/winner.hpp"

namespace convtune {
namespace {

constexpr std::string_view kTrialColumns =
    "id, family, params, program_hash, plain, status, reason, note, stage, latency_ms, spread_ms, registers,"
    " spilled_bytes, shared_bytes, predicted_rank, stale, (SELECT regime FROM searches WHERE searches.id = search_id)";
constexpr int kTrialColumnCount = 17;

// Parsing the parameters takes longer than all the rest.
Trial read_without_config(const Statement& row) {
  return {.id = row.integer(0),
          .family = row.text(1),
          .config = {},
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
          .predicted_rank = row.integer(14),
          .stale = row.integer(15) != 0,
          .regime = parse_regime(row.text(16))};
}

Trial read_trial(const Statement& row) {
  Trial trial = read_without_config(row);
  trial.config = without_family(from_stored<Config>(row.text(2)));
  return trial;
}

std::optional<i64> first_wrong_trial(const Connection& connection, const std::string& program_hash) {
  return connection.integer(
      "SELECT id FROM trials WHERE status = 'wrong_result' AND program_hash = ? ORDER BY id LIMIT 1", program_hash);
}

template <class... Values>
std::vector<Trial> trials_where(const Connection& connection, std::string_view condition, const Values&... values) {
  Statement rows =
      connection.query(fmt::format("SELECT {} FROM trials WHERE {} ORDER BY id", kTrialColumns, condition), values...);
  std::vector<Trial> trials;
  while (rows.step()) {
    Trial& trial = trials.emplace_back(read_trial(rows));
    if (failed(trial)) continue;
    if (const std::optional<i64> wrong = first_wrong_trial(connection, trial.program_hash)) {
      trial.status = Status::wrong_result;
      trial.reason = fmt::format("the same program gave a wrong result in trial {}", *wrong);
      trial.stage = Stage::none;
      trial.latency_ms = trial.spread_ms = std::nullopt;
    }
  }
  return trials;
}

std::optional<Trial> first_of(const std::vector<Trial>& trials) {
  return trials.empty() ? std::nullopt : std::optional(trials.front());
}

}  // namespace

i64 Database::data_version() const { return connection_->integer("PRAGMA data_version").value(); }

std::vector<Subject> Database::subjects() const {
  // Searches may describe one GPU model differently (from a file, or from the driver); the winner's description counts.
  Statement rows = connection_->query(
      "SELECT u.id, u.problem, s.device, u.problem_key FROM subjects u JOIN searches s ON s.id = coalesce("
      "  (SELECT search_id FROM trials WHERE id = u.winner_id),"
      "  (SELECT max(id) FROM searches WHERE subject_id = u.id)) "
      "ORDER BY u.id");
  std::vector<Subject> subjects;
  std::map<std::string, Device> devices;  // few, and slow to parse
  while (rows.step()) {
    const auto [device, is_new] = devices.try_emplace(rows.text(2));
    if (is_new) device->second = from_stored<Device>(device->first);
    Subject subject{rows.integer(0), from_stored<Problem>(rows.text(1)), {}, device->second};
    Statement layers = connection_->query("SELECT name FROM layers WHERE problem_key = ? ORDER BY rowid", rows.text(3));
    while (layers.step()) subject.layers.push_back(layers.text(0));
    subjects.push_back(std::move(subject));
  }
  return subjects;
}

std::map<std::string, std::set<std::string>> Database::latest_namings() const {
  Statement rows = connection_->query(
      "SELECT name, problem_key FROM ("
      "  SELECT *, rank() OVER (PARTITION BY name ORDER BY named_ms DESC) AS place FROM namings) WHERE place = 1");
  std::map<std::string, std::set<std::string>> latest;
  while (rows.step()) latest[rows.text(0)].insert(rows.text(1));
  return latest;
}

bool Database::holds(const std::string& search, i64 sequence) const {
  return connection_
      ->integer("SELECT 1 FROM searches s JOIN trials t ON t.search_id = s.id WHERE uid = ? AND sequence = ?", search,
                sequence)
      .has_value();
}

bool Database::was_ever_wrong(const std::string& program_hash) const {
  return first_wrong_trial(*connection_, program_hash).has_value();
}

std::vector<PastSearch> Database::searches(const Problem& problem) const {
  Statement rows = connection_->query(
      "SELECT s.id, u.id, device, compiler, regime, options, finished_ms IS NOT NULL "
      "FROM subjects u JOIN searches s ON s.subject_id = u.id WHERE problem_key = ? ORDER BY s.id",
      canonical_key(problem));
  std::vector<PastSearch> searches;
  while (rows.step()) {
    searches.push_back({rows.integer(0), rows.integer(1), from_stored<Device>(rows.text(2)), rows.text(3),
                        parse_regime(rows.text(4)), rows.text(5), rows.integer(6) != 0});
  }
  return searches;
}

std::optional<i64> Database::find_subject(const Problem& problem, const std::string& gpu) const {
  return connection_->integer("SELECT id FROM subjects WHERE problem_key = ? AND gpu = ?", canonical_key(problem), gpu);
}

i64 Database::subject_of_search(i64 search) const {
  return connection_->integer("SELECT subject_id FROM searches WHERE id = ?", search).value();
}

std::optional<i64> Database::subject_of_trial(i64 trial) const {
  return connection_->integer("SELECT subject_id FROM searches s JOIN trials t ON t.search_id = s.id WHERE t.id = ?",
                              trial);
}

std::optional<Trial> Database::winner(i64 subject, const TrialFilter& filter) const {
  if (!filter.regime && !filter.dynamic_only) {
    return first_of(trials_where(
        *connection_, "id = (SELECT trial_id FROM filtered_winners WHERE (subject_id, family, plain_only) = (?, ?, ?))",
        subject, filter.family, i64{filter.plain_only}));
  }
  auto overall = first_of(trials_where(*connection_, "id = (SELECT winner_id FROM subjects WHERE id = ?)", subject));
  if (!overall || filter.admits(*overall)) return overall;
  const std::optional<Trial> winner = pick_winner(contenders(
      subject, {filter.family, filter.plain_only, filter.regime.value_or(overall->regime), filter.dynamic_only}));
  return winner ? trial(winner->id) : std::nullopt;
}

std::vector<Trial> Database::winner_and_plain(i64 subject, TrialFilter filter) const {
  const std::optional<Trial> best = winner(subject, filter);
  if (!best) return {};
  filter.plain_only = true;
  const std::optional<Trial> plain = best->plain ? std::nullopt : winner(subject, filter);
  return plain ? std::vector{*best, *plain} : std::vector{*best};
}

std::optional<Trial> Database::portable_winner(i64 subject, TrialFilter filter) const {
  filter.plain_only = true;
  std::optional<Trial> plain = winner(subject, filter);
  if (!plain || plain->shared_bytes <= Device::kPortableSharedBytes) return plain;
  const std::optional<i64> id = connection_->integer(
      "SELECT id FROM sound_trials WHERE subject_id = ? AND plain AND shared_bytes <= ? AND ? IN ('', family) AND"
      "  regime = ? ORDER BY latency_ms IS NULL, stale, latency_ms, spilled_bytes > 0, predicted_rank LIMIT 1",
      subject, Device::kPortableSharedBytes, filter.family, to_string(plain->regime));
  return id ? trial(*id) : std::nullopt;
}

std::vector<SearchLeaders> Database::contenders(i64 subject, const TrialFilter& filter) const {
  Statement rows = connection_->query(
      fmt::format("SELECT {}, search_id, compiler FROM sound_trials "
                  "WHERE subject_id = ? AND program_id IS NOT NULL AND ? IN ('', family) AND plain >= ? "
                  "AND ? IN ('', regime) AND instr(params, ?) > 0 ORDER BY started_ms, search_id, sequence",
                  kTrialColumns),
      subject, filter.family, i64{filter.plain_only}, filter.regime ? to_string(*filter.regime) : "",
      filter.dynamic_only ? fmt::format("\"{}\":1", kDynamicParameter) : "{");
  std::vector<SearchLeaders> searches;
  std::optional<i64> last_search;
  while (rows.step()) {
    const i64 search = rows.integer(kTrialColumnCount);
    if (search != last_search) searches.push_back({rows.text(kTrialColumnCount + 1), {}});
    last_search = search;
    searches.back().trials.push_back(read_without_config(rows));
  }
  return searches;
}

std::vector<Trial> Database::trials(i64 subject) const {
  return trials_where(*connection_, "search_id IN (SELECT id FROM searches WHERE subject_id = ?)", subject);
}

std::vector<Trial> Database::trials_of_search(i64 search) const {
  return trials_where(*connection_, "search_id = ?", search);
}

std::optional<Trial> Database::trial(i64 id) const { return first_of(trials_where(*connection_, "id = ?", id)); }

Trial Database::trial_as_recorded(i64 id) const {
  Statement row = connection_->query(fmt::format("SELECT {} FROM trials WHERE id = ?", kTrialColumns), id);
  row.step();
  return read_trial(row);
}

std::optional<Program> Database::kept_program(i64 trial) const {
  Statement row = connection_->query(
      "SELECT source, plan, arch FROM programs WHERE id = (SELECT program_id FROM trials WHERE id = ?)", trial);
  if (!row.step()) return std::nullopt;
  return Program{row.text(0), from_stored<LaunchPlan>(row.text(1)), static_cast<int>(row.integer(2))};
}

}  // namespace convtune
