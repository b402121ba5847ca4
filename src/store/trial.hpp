#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "problem/regime.hpp"
#include "space/config.hpp"
#include "support/integers.hpp"

namespace convtune {

enum class Status { ok, unmeasured, compile_error, launch_error, wrong_result, crash, timeout };

std::string_view to_string(Status status);

// How far a trial's timing went. A later stage is the more trustworthy.
enum class Stage { none, probe, full, final_round };

std::string_view to_string(Stage stage);

// The inverses of to_string. They throw Error for an unknown name.
Status parse_status(std::string_view name);
Stage parse_stage(std::string_view name);

// What became of one candidate.
struct Trial {
  i64 id = 0;  // given by the database
  std::string family;
  Config config;
  std::string program_hash;
  bool plain = false;
  Status status = Status::unmeasured;
  std::string reason;
  std::string note;  // anything that casts doubt on the time, such as a busy GPU
  Stage stage = Stage::none;
  std::optional<double> latency_ms;  // only ever a measurement
  std::optional<double> spread_ms;   // interquartile range of the samples
  i64 registers = 0;
  i64 spilled_bytes = 0;
  i64 shared_bytes = 0;
  i64 predicted_rank = 0;  // place in the space's predicted order, from 0
  bool stale = false;      // its parameters now render another program, or the compiler has changed
  Regime regime{};         // its search's

  bool operator==(const Trial&) const = default;
};

// In a note, what disturbed the time follows these words, and comes last.
inline constexpr std::string_view kDisturbedNote = "timed while ";

inline bool failed(const Trial& trial) { return trial.status != Status::ok && trial.status != Status::unmeasured; }

Config without_parameter(const Config& parameters, std::string_view name);

// Outside convtune, a trial's family is one more of its parameters, since NNI has no other place for it.
inline constexpr std::string_view kFamilyParameter = "family";
Config parameters_with_family(const std::string& family, const Config& config);
inline Config without_family(const Config& parameters) { return without_parameter(parameters, kFamilyParameter); }

struct TrialFilter {
  std::string family;  // empty for any
  bool plain_only = false;
  std::optional<Regime> regime{};
  bool dynamic_only = false;  // kernels that take their batch at run time

  bool admits(const Trial& trial) const {
    return (family.empty() || family == trial.family) && (trial.plain || !plain_only) &&
           (!regime || regime == trial.regime) && (!dynamic_only || is_dynamic(trial.config));
  }
};

}  // namespace convtune
