// templates/report/results.js reads what this file writes.
#include "export/report.hpp"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "export/page.hpp"
#include "problem/names.hpp"
#include "space/recipe.hpp"
#include "support/json_writing.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// Trials repeat their words, and winners the lines of their source, so the page holds each text once.
class TextPool {
 public:
  size_t index(std::string_view text) {
    const auto [place, is_new] = indices_.try_emplace(std::string(text), texts_.size());
    if (is_new) texts_.emplace_back(text);
    return place->second;
  }

  const std::vector<std::string>& texts() const { return texts_; }

 private:
  std::unordered_map<std::string, size_t> indices_;
  std::vector<std::string> texts_;
};

// Unlike regimes never compete.
bool competes(const Trial& trial, const std::optional<Trial>& winner) {
  return !winner || (trial.regime == winner->regime && (!trial.stale || winner->stale));
}

Json page_trial(const Trial& trial, bool competing, TextPool& pool) {
  Json parameters = Json::array();
  const Config config = parameters_with_family(trial.family, trial.config);
  for (const auto& [name, value] : config.entries()) {
    parameters.push_back(pool.index(name));
    parameters.push_back(pool.index(to_string(value)));
  }
  return Json::array({trial.id, pool.index(to_string(trial.status)), page_microseconds(trial.latency_ms),
                      pool.index(trial.reason), std::move(parameters), int{competing},
                      page_microseconds(trial.spread_ms), pool.index(trial.latency_ms ? to_string(trial.stage) : ""),
                      pool.index(to_string(trial.regime)), pool.index(trial.note), int{trial.plain}, int{trial.stale},
                      trial.registers, trial.shared_bytes});
}

// The winner's latest or, since a search that times a kernel again makes a new trial, the same kernel's.
Json page_benchmark(const Database& database, const std::vector<Trial>& trials, const Trial& winner) {
  Json latest;
  for (const Trial& trial : trials) {
    if (trial.program_hash != winner.program_hash || trial.regime != winner.regime) continue;
    for (const Benchmark& benchmark : database.benchmarks(trial.id)) {
      if (!benchmark.peer_latency_ms || benchmark.peer.starts_with(kUnfusedPeer) ||
          benchmark.peer.starts_with(kInModelPeer))
        continue;
      latest = {{"time", page_microseconds(benchmark.latency_ms)},
                {"peer", benchmark.peer},
                {"peerTime", page_microseconds(benchmark.peer_latency_ms)}};
    }
    if (trial.id == winner.id && !latest.is_null()) break;
  }
  return latest;
}

Json page_subject(const Database& database, const Subject& subject, const TrialFilter& filter, TextPool& pool) {
  const Problem& problem = subject.problem;
  const std::vector<Trial> trials = database.trials(subject.id);
  const std::optional<Trial> winner = database.winner(subject.id, filter);
  Json rows = Json::array();
  for (const Trial& trial : trials) {
    if (!filter.admits(trial)) continue;
    rows.push_back(page_trial(trial, competes(trial, winner), pool));
    if (winner && !winner->latency_ms && !failed(trial))
      rows.back().push_back(page_microseconds(predicted_ms(problem, subject.device, {trial.family, trial.config})));
  }
  Json json = {{"layers", subject.layers},
               {"problem", to_flags(problem)},
               {"hasPeer", problem.as<ProductProblem>() != nullptr && problem.product().has_baseline()},
               {"gpu", subject.device.name},
               {"dtype", to_string(problem.arithmetic_type())},
               {"flops", problem.flops()},
               {"bytes", problem.least_traffic_bytes()},
               {"floor", roofline_us(problem, subject.device)},
               {"peakTflops", subject.device.tflops(problem.arithmetic_type())},
               {"peakGbps", subject.device.dram_gbps}};
  json["trials"] = std::move(rows);
  if (!winner) return json;
  json["winner"] = winner->id;
  if (winner->latency_ms) json["benchmark"] = page_benchmark(database, trials, *winner);
  if (const std::optional<Program> program = database.kept_program(winner->id)) {
    Json& lines = json["source"];
    for (const std::string& line : split(program->source, '\n')) lines.push_back(pool.index(line));
  }
  return json;
}

Json page_trial(const NniTrial& trial, TextPool& pool) {
  Json parameters = Json::array();
  const Json object = Json::parse(trial.parameters);
  for (const auto& [name, value] : object.items()) {
    parameters.push_back(pool.index(name));
    parameters.push_back(pool.index(value.is_string() ? value.get<std::string>() : value.dump()));
  }
  return Json::array({trial.job, pool.index(trial.outcome()), or_null(trial.metric), pool.index(trial.message),
                      std::move(parameters), 1});
}

std::string page_around(Json results, const TextPool& pool) {
  results["texts"] = pool.texts();
  return page_of("page", {"lists", "results", "elements", "plot", "overview", "search", "trials", "main"},
                 std::move(results));
}

}  // namespace

std::string report_page(const Database& database, const std::vector<Subject>& subjects, const TrialFilter& filter) {
  TextPool pool;
  Json results = {{"title", database.path().filename().string()}, {"subjects", Json::array()}};
  for (const Subject& subject : subjects) results["subjects"].push_back(page_subject(database, subject, filter, pool));
  return page_around(std::move(results), pool);
}

std::string report_page(const NniExperiment& experiment, const std::string& title) {
  TextPool pool;
  Json subject = {{"layers", Json::array({"NNI experiment"})}, {"trials", Json::array()}};
  for (const NniTrial& trial : experiment.trials) subject["trials"].push_back(page_trial(trial, pool));
  if (const std::vector<NniTrial> ranked = experiment.ranked(); !ranked.empty()) subject["winner"] = ranked.front().job;
  Json results = {{"title", title}, {"nni", true}, {"maximise", experiment.maximise}};
  results["subjects"].push_back(std::move(subject));
  return page_around(std::move(results), pool);
}

}  // namespace convtune
