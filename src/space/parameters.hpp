#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "space/config.hpp"

namespace convtune {

struct Parameter {
  std::string name;
  std::vector<Value> values;
};

// Reads a search space in NNI's search_space.json format: choice, randint and quniform. Each parameter has at least
// one value, and none twice. Throws BadInput.
std::vector<Parameter> parse_parameters(std::string_view json_text);

// Whether `is_wanted(config)` holds for some combination of values. The config is reused from call to call.
template <class Predicate>
bool find_config(const std::vector<Parameter>& parameters, Predicate is_wanted) {
  Config config;
  for (const Parameter& parameter : parameters) config.set(parameter.name, parameter.values.front());
  std::vector<std::size_t> chosen(parameters.size());
  while (true) {
    if (is_wanted(static_cast<const Config&>(config))) return true;
    std::size_t digit = parameters.size();
    do {
      if (digit-- == 0) return false;
      chosen[digit] = (chosen[digit] + 1) % parameters[digit].values.size();
      config.set(parameters[digit].name, parameters[digit].values[chosen[digit]]);
    } while (chosen[digit] == 0);
  }
}

template <class Visit>
void for_each_config(const std::vector<Parameter>& parameters, Visit visit) {
  find_config(parameters, [&](const Config& config) {
    visit(config);
    return false;
  });
}

}  // namespace convtune
