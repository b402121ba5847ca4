#pragma once

#include <string>
#include <vector>

#include "problem/parse.hpp"
#include "store/database.hpp"

namespace convtune {

inline ProductProblem sample_problem(const std::string& shape = "2,16,8,8,16,3,1,1") {
  return parse_product({.shape = shape});
}

inline SearchRecord sample_search() { return {sample_problem(), target_device("h100"), "NVRTC 13.0", Regime(), ""}; }

// A made-up kernel that `tile` tells from the others.
inline TrialProgram sample_trial(i64 tile, std::optional<double> ms, const std::string& family = "mma",
                                 bool plain = true) {
  TrialProgram sample;
  Launch launch;
  launch.grid[0] = Dim{tile};
  launch.block = {32, 2, 1};
  launch.dependent = !plain;
  launch.arguments = {{"input", Pointer{Buffer::a}}, {"weights", Pointer{Buffer::b}}, {"output", Pointer{Buffer::out}}};
  sample.program.plan.launches = {launch};
  sample.program.arch = 90;
  sample.program.source =
      "// " + family + "\nextern \"C\" __global__ void convtune_kernel(const void*, const void*, void*) {\n}\n";
  Trial& trial = sample.trial;
  trial.family = family;
  trial.config.set("tile", tile);
  trial.config.set("order", "rows");
  trial.program_hash = program_hash(sample.program);
  trial.plain = plain;
  trial.status = ms ? Status::ok : Status::unmeasured;
  trial.stage = ms ? Stage::full : Stage::none;
  trial.latency_ms = ms;
  trial.predicted_rank = tile;
  return sample;
}

// Stores made-up trials as a search would.
class SampleSearch {
 public:
  explicit SampleSearch(Database& database, const SearchRecord& record = sample_search())
      : database_(database), id_(database.begin_search(record)) {}

  TrialProgram add(TrialProgram sample) {
    sample.trial.id = database_.add_trial(id_, sample.trial, sample.program);
    return sample;
  }

  void final_round(const std::vector<TrialProgram>& finalists) { database_.record_final_round(id_, finalists); }
  void finish() { database_.finish_search(id_); }

 private:
  Database& database_;
  i64 id_;
};

inline TrialProgram retimed(TrialProgram sample, double ms) {
  sample.trial.latency_ms = ms;
  return sample;
}

inline TrialProgram failing(TrialProgram sample, Status status, const std::string& reason = "") {
  sample.trial.status = status;
  sample.trial.reason = reason;
  return sample;
}

}  // namespace convtune
