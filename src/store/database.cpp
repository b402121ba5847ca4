// Opening and writing. The queries are in database_queries.cpp.
#include "store/database.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "plan/engine_file.hpp"
#include "store/hints.hpp"
#include "store/registry.hpp"
#include "store/schema.hpp"
#include "store/sqlite.hpp"
#include "store/stored_json.hpp"
#include "store/winner.hpp"
#include "support/error.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

i64 now_ms() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

// Only a verified trial has a time. It is cut to 0.1 ns, so that its text in MetricData is the same number.
std::optional<double> stored_time(const Trial& trial, std::optional<double> ms) {
  constexpr double kStepsPerMs = 1e7;
  if (trial.status != Status::ok || !ms) return std::nullopt;
  return std::round(*ms * kStepsPerMs) / kStepsPerMs;
}

bool leads_its_class(const Connection& connection, i64 search, const Trial& trial) {
  return !connection.integer(
      "SELECT 1 FROM sound_trials WHERE search_id = ? AND program_id IS NOT NULL AND family = ? AND plain = ?"
      "  AND latency_ms <= ?",
      search, trial.family, i64{trial.plain}, stored_time(trial, trial.latency_ms));
}

// Leaders that were overtaken, and finalists that lost, can win under no filter. A program that another search's trial
// holds costs nothing, and stays linked since pick_winner must see that an earlier winner was timed again.
void drop_beaten_programs(const Connection& connection, i64 search) {
  std::vector<i64> beaten;
  Statement rows = connection.query(
      "SELECT program_id FROM ("
      "  SELECT program_id, status, row_number() OVER (PARTITION BY family, plain ORDER BY"
      "    id NOT IN (SELECT id FROM sound_trials WHERE search_id = ?1 AND status = 'ok'), stage != 'final_round',"
      "    latency_ms, spilled_bytes > 0, predicted_rank) AS place"
      "  FROM trials WHERE search_id = ?1 AND program_id IS NOT NULL) t "
      "WHERE place > 1 AND status != 'unmeasured' AND"
      "  (SELECT count(*) FROM trials WHERE program_id = t.program_id) = 1",
      search);
  while (rows.step()) beaten.push_back(rows.integer(0));
  for (const i64 program : beaten) {
    connection.execute("UPDATE trials SET program_id = NULL WHERE program_id = ?", program);
    connection.execute("DELETE FROM programs WHERE id = ?", program);
  }
}

}  // namespace

Program render_again(const Problem& problem, const Device& device, const Trial& trial) {
  return render_program(
      problem, device,
      {.family = trial.family, .config = trial.config, .plain = trial.plain, .shared_bytes = trial.shared_bytes});
}

bool renders_as_stored(const Problem& problem, const Device& device, const Trial& trial) {
  try {
    return program_hash(render_again(problem, device, trial)) == trial.program_hash;
  } catch (const Error&) {  // its family or one of its parameters is gone
    return false;
  }
}

Database::Database(const std::filesystem::path& path, Access access) : path_(path) {
  const auto nothing_there = [&] {
    return BadInput(fmt::format("there is no database at '{}'. Run `{}` first, or give another with --db.",
                                path.string(), command_on(path, "search PROBLEM")));
  };
  std::error_code unreachable;
  if (access != Access::create && !std::filesystem::exists(path, unreachable)) throw nothing_there();
  bool is_new = false;
  // SQLite looks first: closing the file by any other means would drop the locks that this process holds on it.
  try {
    connection_ = std::make_unique<Connection>(path, access == Access::create);
    is_new = !has_schema(*connection_);
  } catch (const NotSqlite&) {
    if (is_engine_file(path)) {
      throw BadInput(
          fmt::format("'{}' is an engine, not a database. `compile` stored its trials in the file that its "
                      "--db named.",
                      path.string()));
    }
    if (!is_json_object_file(path)) throw;
    if (access != Access::read) {
      throw BadInput(
          fmt::format("'{0}' is JSON, not a database that can be changed. If it is a registry, make one with: "
                      "convtune merge {1} --db NEW.sqlite",
                      path.string(), shell_word(path.string())));
    }
    connection_ = std::move(Database(read_registry(path)).connection_);
  }
  if (is_new && access != Access::create) throw nothing_there();
  if (access == Access::read) {
    if (!has_current_schema(*connection_)) connection_ = connection_->copy_in_memory();
    make_current();
    connection_->execute_script("PRAGMA query_only = ON");
    return;
  }
  if (is_write_protected(path)) {
    throw Error(fmt::format("cannot write '{}': it is read-only. Give --db another file.", path.string()));
  }
  // The default rollback journal leaves one file at rest, and works on NFS.
  connection_->execute_script("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON");
  make_current();
}

Database::Database(const std::vector<Archive>& archives) : connection_(std::make_unique<Connection>()) {
  make_current();
  merge(archives);
}

Database::Database(Database&&) noexcept = default;
Database& Database::operator=(Database&&) noexcept = default;
Database::~Database() = default;

void Database::name_layers(const std::vector<Layer>& layers) {
  const Transaction transaction(*connection_);
  // Later than every stored naming, even if that came from a machine whose clock is ahead.
  const i64 named_ms = std::max(now_ms(), connection_->integer("SELECT max(named_ms) FROM namings").value() + 1);
  for (const Layer& layer : layers) add_name(canonical_key(layer.problem), layer.name, named_ms);
  transaction.commit();
}

void Database::add_name(const std::string& problem_key, const std::string& name, i64 named_ms) {
  connection_->execute("INSERT OR IGNORE INTO layers VALUES (?, ?)", problem_key, name);
  if (named_ms == 0) return;
  connection_->execute(
      "INSERT INTO namings VALUES (?, ?, ?) "
      "ON CONFLICT (name, problem_key) DO UPDATE SET named_ms = max(named_ms, excluded.named_ms)",
      name, problem_key, named_ms);
}

i64 Database::begin_search(const SearchRecord& record) {
  const Transaction transaction(*connection_);
  connection_->execute(
      "INSERT INTO searches (uid, subject_id, device, compiler, regime, options, started_ms) "
      "VALUES (lower(hex(randomblob(16))), ?, ?, ?, ?, ?, ?)",
      find_or_add_subject(record.problem, record.device.name), to_stored(record.device), record.compiler,
      to_string(record.regime), record.options, now_ms());
  const i64 search = connection_->last_inserted_id();
  transaction.commit();
  return search;
}

i64 Database::add_trial(i64 search, const Trial& trial, const Program& program) {
  const Transaction transaction(*connection_);
  const bool can_win = trial.status == Status::unmeasured ||
                       (trial.status == Status::ok && leads_its_class(*connection_, search, trial));
  connection_->execute(
      "INSERT INTO trials (search_id, sequence, ended_ms, family, params, program_hash, plain, status, reason, note,"
      "  stage, latency_ms, spread_ms, registers, spilled_bytes, shared_bytes, predicted_rank) "
      "VALUES (?1, (SELECT coalesce(max(sequence) + 1, 0) FROM trials WHERE search_id = ?1),"
      "  ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      search, now_ms(), trial.family, to_stored(parameters_with_family(trial.family, trial.config)), trial.program_hash,
      i64{trial.plain}, to_string(trial.status), trial.reason, trial.note, to_string(trial.stage),
      stored_time(trial, trial.latency_ms), stored_time(trial, trial.spread_ms), trial.registers, trial.spilled_bytes,
      trial.shared_bytes, trial.predicted_rank);
  const i64 id = connection_->last_inserted_id();
  if (can_win) keep_program(id, trial.program_hash, program);
  if (can_win) refresh_winner(subject_of_search(search));
  if (trial.status == Status::wrong_result) refresh_winners_with(trial.program_hash);
  transaction.commit();
  return id;
}

void Database::record_final_round(i64 search, const std::vector<TrialProgram>& finalists) {
  const Transaction transaction(*connection_);
  connection_->execute("UPDATE trials SET stage = 'full' WHERE search_id = ? AND stage = 'final_round'", search);
  for (const auto& [trial, program] : finalists) {
    const bool ok = trial.status == Status::ok;
    connection_->execute(
        "UPDATE trials SET ended_ms = ?, status = ?, reason = ?, note = ?, stage = ?, latency_ms = ?, spread_ms = ? "
        "WHERE id = ? AND search_id = ?",
        now_ms(), to_string(trial.status), trial.reason, trial.note, to_string(ok ? Stage::final_round : Stage::none),
        stored_time(trial, trial.latency_ms), stored_time(trial, trial.spread_ms), trial.id, search);
    if (connection_->integer("SELECT changes()") != 1) {
      throw Error(fmt::format("trial {} is not one of search {}", trial.id, search));
    }
    if (ok) keep_program(trial.id, trial.program_hash, program);
    if (trial.status == Status::wrong_result) refresh_winners_with(trial.program_hash);
  }
  refresh_winner(subject_of_search(search));
  transaction.commit();
}

void Database::finish_search(i64 search) {
  const Transaction transaction(*connection_);
  connection_->execute("UPDATE searches SET finished_ms = ? WHERE id = ?", now_ms(), search);
  drop_beaten_programs(*connection_, search);
  refresh_winner(subject_of_search(search));
  transaction.commit();
}

void Database::record_staleness(i64 subject, const std::vector<Trial>& trials) {
  const Transaction transaction(*connection_);
  for (const Trial& trial : trials) {
    connection_->execute("UPDATE trials SET stale = ? WHERE id = ?", i64{trial.stale}, trial.id);
  }
  refresh_winner(subject);
  transaction.commit();
}

void Database::record_wrong_result(i64 trial, const std::string& reason) {
  const Transaction transaction(*connection_);
  connection_->execute(
      "UPDATE trials SET ended_ms = ?, status = 'wrong_result', reason = ?, stage = 'none', latency_ms = NULL,"
      "  spread_ms = NULL WHERE id = ?",
      now_ms(), reason, trial);
  refresh_winners_with(trial_as_recorded(trial).program_hash);
  transaction.commit();
}

void Database::record_benchmark(i64 trial, const Benchmark& benchmark) {
  connection_->execute("INSERT INTO benchmarks VALUES (?, ?, ?, ?, ?)", trial, now_ms(),
                       std::optional(benchmark.latency_ms), benchmark.peer, benchmark.peer_latency_ms);
}

i64 Database::find_or_add_subject(const Problem& problem, const std::string& gpu) {
  connection_->execute("INSERT OR IGNORE INTO subjects (problem_key, gpu, problem) VALUES (?, ?, ?)",
                       canonical_key(problem), gpu, to_stored(problem));
  return find_subject(problem, gpu).value();
}

void Database::keep_program(i64 trial, const std::string& hash, const Program& program) {
  connection_->execute("INSERT OR IGNORE INTO programs (hash, arch, plan, source) VALUES (?, ?, ?, ?)", hash,
                       i64{program.arch}, to_stored(program.plan), program.source);
  connection_->execute(
      "UPDATE trials SET program_id = (SELECT id FROM programs WHERE hash = ? AND arch = ?) WHERE id = ?", hash,
      i64{program.arch}, trial);
}

void Database::make_current() {
  update_schema(*connection_, [this] {
    for (const Subject& subject : subjects()) refresh_winner(subject.id);
  });
}

void Database::refresh_winners_with(const std::string& program_hash) {
  Statement rows = connection_->query(
      "SELECT DISTINCT s.subject_id FROM programs p JOIN trials t ON t.program_id = p.id"
      "  JOIN searches s ON s.id = t.search_id WHERE p.hash = ?",
      program_hash);
  while (rows.step()) refresh_winner(rows.integer(0));
}

void Database::refresh_winner(i64 subject) {
  const std::vector<SearchLeaders> searches = contenders(subject, {});
  const std::optional<Trial> best = pick_winner(searches);
  connection_->execute("UPDATE subjects SET winner_id = nullif(?, 0) WHERE id = ?", best ? best->id : 0, subject);
  connection_->execute("DELETE FROM filtered_winners WHERE subject_id = ?", subject);
  if (!best) return;
  for (const auto& [filter, trial] : filtered_winners(searches, *best)) {
    connection_->execute("INSERT INTO filtered_winners VALUES (?, ?, ?, ?)", subject, filter.family,
                         i64{filter.plain_only}, trial);
  }
}

}  // namespace convtune
