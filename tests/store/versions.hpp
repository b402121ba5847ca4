#pragma once

#include <fmt/core.h>

#include "store/database.hpp"
#include "store/sqlite.hpp"
#include "support/files.hpp"

namespace convtune {

// That of a new database.
inline i64 todays_schema_version(const std::filesystem::path& scratch) {
  const Database database(scratch, Database::Access::create);
  return Connection(scratch, false).integer("PRAGMA user_version").value();
}

// The dumps all hold the same trials. They never change: a new version adds one.
inline void restore_dump(i64 version, const std::filesystem::path& path) {
  Connection(path, true)
      .execute_script(read_file(fmt::format(CONVTUNE_SOURCE_DIR "/tests/store/schema_v{}.sql", version)));
}

}  // namespace convtune
