#include "problem/csv.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>

#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

constexpr size_t kMostColumns = 16384;  // as in a spreadsheet

// Nothing if the bytes are not in that encoding.
std::optional<std::string> as_utf8(std::string bytes, const char* encoding) {
  std::string text(3 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return std::nullopt;
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread != 0) return std::nullopt;
  text.resize(text.size() - room);
  return text;
}

class CsvScanner {
 public:
  CsvScanner(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  bool done() const { return rest_.empty(); }

  // Has no cells if the line is a comment.
  CsvRow next_row() {
    CsvRow row{.line = line_, .cells = {}};
    if (take('#')) {
      take_until("\n");
    } else {
      do {
        if (row.cells.size() == kMostColumns) {
          throw BadInput(fmt::format("line {}: it has more cells than the limit of {}", row.line, kMostColumns));
        }
        row.cells.push_back(next_cell());
      } while (take(separator_));
    }
    take('\n');
    ++line_;
    return row;
  }

 private:
  bool take(char wanted) {
    const bool found = rest_.starts_with(wanted);
    if (found) rest_.remove_prefix(1);
    return found;
  }

  std::string_view take_until(std::string_view stops) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(stops));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string next_cell() {
    while (take(' ')) {
    }
    std::string cell = take('"') ? rest_of_quote() : "";
    cell += take_until(std::string{separator_, '\n'});
    return std::string(trimmed(cell));
  }

  std::string rest_of_quote() {
    std::string quoted;
    while (true) {
      quoted += take_until("\"");
      if (!take('"')) throw BadInput(fmt::format("line {}: a quote is never closed", line_));
      if (!take('"')) break;
      quoted += '"';
    }
    line_ += std::count(quoted.begin(), quoted.end(), '\n');
    return quoted;
  }

  std::string_view rest_;
  char separator_;
  i64 line_ = 1;
};

}  // namespace

std::string plain_text(std::string_view bytes) {
  const bool utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  std::optional<std::string> decoded = as_utf8(std::string(bytes), utf16 ? "UTF-16" : "UTF-8");
  if (!decoded && !utf16) decoded = as_utf8(std::string(bytes), "WINDOWS-1252");
  if (!decoded || decoded->find('\0') != std::string::npos)
    throw BadInput("it is not text; save it in UTF-8, and a spreadsheet as CSV");
  std::string text = replace_all(*decoded, "\uFEFF", "");
  text = replace_all(text, "\u00A0", " ");
  return replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n");
}

std::vector<CsvRow> parse_csv(std::string_view text, char separator, size_t most_rows) {
  std::vector<CsvRow> rows;
  for (CsvScanner scanner(text, separator); !scanner.done();) {
    CsvRow row = scanner.next_row();
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (row.cells.empty()) continue;
    if (rows.size() == most_rows) {
      throw BadInput(
          fmt::format("line {}: it has more rows than the limit of {}; split the file", row.line, most_rows));
    }
    rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace convtune
