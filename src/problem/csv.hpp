#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/integers.hpp"

namespace convtune {

struct CsvRow {
  i64 line = 0;                    // where it starts, from 1
  std::vector<std::string> cells;  // unquoted and trimmed, without empty ones at the end
};

// A spreadsheet's text as UTF-8 with "\n" line ends: reads UTF-16, and drops a byte order mark.
std::string plain_text(std::string_view bytes);

// The rows that hold something, without comment lines (#). Throws BadInput if a quote is never closed, or
// past `most_rows`.
std::vector<CsvRow> parse_csv(std::string_view text, char separator, size_t most_rows);

}  // namespace convtune
