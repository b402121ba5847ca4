#include "export/page.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "export/fill.hpp"
#include "support/json_writing.hpp"
#include "support/resources.hpp"
#include "support/text.hpp"

namespace convtune {

std::string page_of(std::string_view frame, const std::vector<std::string_view>& scripts, Json results) {
  results["version"] = CONVTUNE_VERSION;
  std::string script;
  for (const std::string_view name : scripts) script += resource(fmt::format("templates/report/{}.js", name));
  // Without a '<', no stored text can end the element that holds it.
  const std::string json = replace_all(dump_any_text(results, -1), "<", "\\u003c");
  return fill_text(
      resource(fmt::format("templates/report/{}.html", frame)),
      {{"STYLE", std::string(resource("templates/report/style.css"))}, {"RESULTS", json}, {"SCRIPT", script}});
}

Json page_microseconds(std::optional<double> ms) { return ms ? Json(*ms * 1e3) : Json(); }

}  // namespace convtune
