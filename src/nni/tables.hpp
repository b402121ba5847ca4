#pragma once

#include <string>

#include "store/database.hpp"

namespace convtune {

// The bytes of a database with NNI's own tables, of the trials that the filter admits. It must have a winner.
std::string as_nni_file(const Database& database, const Subject& subject, const TrialFilter& filter);

}  // namespace convtune
