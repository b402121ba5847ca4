#pragma once

#include "store/sqlite.hpp"

namespace convtune {

// False for a database that holds nothing yet. Throws BadInput for another program's, or a newer release's.
bool has_schema(const Connection& connection);

// Does nothing if another process has just done it.
void create_schema(const Connection& connection);

}  // namespace convtune
