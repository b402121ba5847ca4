#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/selection.hpp"
#include "space/config.hpp"

namespace convtune {

// What `search --from` names: a database of convtune or of NNI, or a registry. It is only read.
class OldDatabase {
 public:
  // Throws BadInput for any other file, and for the search's own database.
  OldDatabase(const std::string& path, const Selection& selection);

  // What to search if the flags state no problem. Throws BadInput for NNI's, which names none.
  std::vector<Layer> layers() const;
  // For each problem, best first. One without any gets a notice; if that is all of them, it throws BadInput.
  std::vector<std::vector<Config>> leaders(const std::vector<Problem>& problems) const;

 private:
  Selection selection_;               // within this file
  std::optional<Database> database_;  // nothing for NNI's
  std::vector<Config> nni_leaders_;
};

}  // namespace convtune
