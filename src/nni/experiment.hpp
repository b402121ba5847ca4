#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "space/config.hpp"

namespace convtune {

// What a database that Microsoft NNI wrote says of its trials. It names no problem, GPU or kernel.

struct NniTrial {
  std::string job;               // NNI's trialJobId
  std::string status;            // the last, as NNI spells it
  std::string message;           // of the latest event that has one
  std::string parameters;        // a JSON object, in which whole numbers have no fraction
  std::optional<double> metric;  // the first final one, if it is finite and the trial succeeded

  // "ok" if it has a metric, "no_metric" if it succeeded without one, and otherwise its status in lower case.
  std::string outcome() const;
  // Throws BadInput unless there are parameters, and all are whole numbers or words.
  Config config() const;
};

struct NniExperiment {
  std::string tuner;
  bool maximise = false;
  std::vector<NniTrial> trials;  // oldest first

  // Those that have a metric, best first.
  std::vector<NniTrial> ranked() const;
};

// The tuner of the experiments that convtune exports.
inline constexpr std::string_view kOwnTuner = "convtune";

// Nothing if the file is absent, or of any other kind. Throws BadInput if it is damaged.
std::optional<NniExperiment> read_nni_experiment(const std::filesystem::path& path);

}  // namespace convtune
