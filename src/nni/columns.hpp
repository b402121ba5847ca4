#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace convtune {

// The JSON in NNI's columns. Python writes it, so it may hold NaN and Infinity.

// The number of `0.5`, `"0.5"` or `"{\"default\": 0.5}"`. Nothing unless there is one, and it is finite.
std::optional<double> metric_in(std::string_view data);

// The `parameters` of an event as a JSON object, with 4 for 4.0. It is empty if there are none, and absent
// if the data is not JSON.
std::optional<std::string> parameters_in(std::string_view data);

// That object as a search_space.json, with one choice for each parameter. Throws BadInput if it is empty.
std::string as_search_space(std::string_view parameters);

// The tuner or advisor of an experiment.
struct NniTuner {
  std::string name;
  // The profile's, or else the default of that built-in tuner, or else the assessor's. Empty if there is none.
  std::string optimize_mode;
};

// Nothing if the profile is not a JSON object.
std::optional<NniTuner> tuner_in(std::string_view profile);

}  // namespace convtune
