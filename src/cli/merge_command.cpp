#include <fmt/core.h>

#include "cli/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/terminal.hpp"
#include "store/archive.hpp"
#include "store/sqlite.hpp"

namespace convtune {
namespace {

Database open_source(const std::string& path) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) {
    throw BadInput(fmt::format("there is no file '{}' to merge. Name databases or registries.", path));
  }
  try {
    return {path, Database::Access::read};
  } catch (const NotSqlite&) {
    throw BadInput(fmt::format("'{}' is neither a database nor a registry. Leave it out.", path));
  }
}

}  // namespace

void MergeCommand::run() const {
  // Every source is read before the database is opened, so that a bad one changes nothing.
  std::vector<Archive> archives;
  for (const std::string& path : sources) {
    const Database source = open_source(path);
    for (const Subject& subject : source.subjects()) {
      archives.push_back(source.archive(subject, Database::Extent::everything));
    }
  }
  const Growth growth = Database(database, Database::Access::create).merge(archives);
  if (json) {
    print_json(growth);
  } else {
    fmt::print("Merged into {}. New searches: {}; new trials: {}.\n", printable(database), growth.searches,
               growth.trials);
  }
}

}  // namespace convtune
