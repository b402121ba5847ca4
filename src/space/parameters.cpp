#include "space/parameters.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "support/error.hpp"

namespace convtune {

std::vector<Parameter> parse_parameters(std::string_view json_text) {
  std::vector<Parameter> parameters;
  const Json space = Json::parse(json_text);
  for (const auto& item : space.items()) {
    const std::string type = item.value().at("_type");
    const Json& values = item.value().at("_value");
    if (type != "choice" || values.empty()) {
      throw BadInput(fmt::format("parameter '{}' has _type '{}' and {} values; give it a choice of one or more",
                                 item.key(), type, values.size()));
    }
    Parameter& parameter = parameters.emplace_back(Parameter{item.key(), {}});
    for (const Json& value : values) parameter.values.push_back(value_from_json(value));
  }
  return parameters;
}

}  // namespace convtune
