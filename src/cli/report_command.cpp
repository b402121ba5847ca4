#include <fmt/core.h>

#include "cli/commands.hpp"
#include "cli/engine_commands.hpp"
#include "cli/json_output.hpp"
#include "cli/nni_commands.hpp"
#include "cli/terminal.hpp"
#include "export/layer_names.hpp"
#include "export/outputs.hpp"
#include "export/report.hpp"

namespace convtune {
namespace {

std::string page_of_trials(const Selection& selection, const TrialFilter& filter) {
  if (const auto experiment = read_nni_experiment(selection.database)) {
    check_nni_selection(selection, filter);
    return report_page(*experiment, std::filesystem::path(selection.database).filename());
  }
  const Database database(selection.database, Database::Access::read);
  return report_page(database, joined_by_id(select_subjects(database, selection)), filter);
}

}  // namespace

void ReportCommand::run() const {
  check_filter(filter);
  const Outputs outputs = outputs_for(selection, output, {engine});
  const std::string path = output.value_or("report.html");
  outputs.check(path);
  if (json && path == kStandardOutput) throw BadInput("--json and -o - both want stdout. Give -o a file.");
  outputs.write(path, engine ? report_page(read_engine_argument(*engine), std::filesystem::path(*engine).filename())
                             : page_of_trials(selection, filter));
  if (!is_stream(path)) print_notice(printable(fmt::format("Wrote {}. Open it in a browser.", path)));
  if (json) print_json(std::vector<std::filesystem::path>{path});
}

}  // namespace convtune
