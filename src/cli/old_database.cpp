#include "cli/old_database.hpp"

#include <fmt/core.h>

#include <map>

#include "cli/terminal.hpp"
#include "export/layer_names.hpp"
#include "search/old_leaders.hpp"
#include "store/hints.hpp"
#include "store/sqlite.hpp"

namespace convtune {

OldDatabase::OldDatabase(const std::string& path, const Selection& selection) : selection_(selection) {
  selection_.database = path;
  selection_.target.reset();  // it is the GPU to tune for
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) {
    throw BadInput(fmt::format("there is no file '{}'. Give --from a database or a registry.", path));
  }
  if (std::filesystem::equivalent(path, selection.database, absent)) {
    throw BadInput(fmt::format("--from '{}' is also the database to write. Give --db a new file.", path));
  }
  const std::optional<NniExperiment> experiment = read_nni_experiment(path);
  try {
    if (experiment) {
      nni_leaders_ = leading_configurations(*experiment);
    } else {
      database_.emplace(path, Database::Access::read);
    }
  } catch (const NotSqlite&) {
    throw BadInput(fmt::format("'{}' is neither a database nor a registry. Give --from one of them.", path));
  } catch (const BadInput& error) {
    throw BadInput(printable(fmt::format("--from '{}': {}", path, error.what())));
  }
}

std::vector<Layer> OldDatabase::layers() const {
  if (!database_) {
    throw BadInput(fmt::format("NNI does not record which problem '{}' was for. State it, as with --shape or --gemm.",
                               selection_.database));
  }
  std::vector<Subject> subjects = select_subjects(*database_, selection_);
  drop_former_names(*database_, subjects);
  return layers_of(subjects);
}

std::vector<std::vector<Config>> OldDatabase::leaders(const std::vector<Problem>& problems) const {
  if (!database_) return {problems.size(), nni_leaders_};
  std::map<std::string, std::vector<Subject>> on_each_gpu;
  for (const Subject& subject : database_->subjects()) on_each_gpu[canonical_key(subject.problem)].push_back(subject);
  std::vector<std::vector<Config>> leaders;
  std::vector<std::string> missing;
  for (const Problem& problem : problems) {
    leaders.push_back(leading_configurations(*database_, on_each_gpu[canonical_key(problem)]));
    if (leaders.back().empty()) {
      missing.push_back(fmt::format("'{}' has no working trial of {}.", selection_.database, to_flags(problem)));
    }
  }
  if (missing.size() == problems.size()) {
    throw BadInput(
        fmt::format("{} `{}` shows what it holds.", missing.front(), command_on(selection_.database, "best")));
  }
  for (const std::string& message : missing) print_notice(message);
  return leaders;
}

}  // namespace convtune
