#include "cli/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/leaders.hpp"
#include "cli/nni_commands.hpp"

namespace convtune {

void BestCommand::run() const {
  if (const auto experiment = read_nni_experiment(selection.database)) return print_nni_best(*this, *experiment);
  const Database database(selection.database, Database::Access::read);
  const std::vector<Result> winners = winners_of(database, select_subjects(database, selection), filter);
  if (json) {
    print_json(winners);
  } else {
    print_leaders(winners);
  }
}

}  // namespace convtune
