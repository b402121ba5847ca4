#pragma once

#include "store/sqlite.hpp"

namespace convtune {

// False for a database that holds nothing yet. Throws BadInput for another program's, or a newer release's.
bool has_schema(const Connection& connection);

// Creates the schema, or migrates an older one. Readers need neither.
void update_schema(const Connection& connection);

}  // namespace convtune
