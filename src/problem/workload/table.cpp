// Workloads as CSV.
#include <fmt/format.h>

#include "problem/csv.hpp"
#include "problem/workload/readers.hpp"
#include "problem/workload/record.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// The header and the rows below it. The separator is the one under which some row names every needed column.
std::vector<CsvRow> table_in(std::string_view text) {
  std::vector<std::string_view> fewest_missing = missing_fields({{}, "column"});
  for (const char separator : {',', ';', '\t', '|'}) {
    const std::vector<CsvRow> rows = parse_csv(text, separator, kMostLayers);
    for (auto row = rows.begin(); row != rows.end(); ++row) {
      const std::vector<std::string_view> missing = missing_fields({row->cells, "column"});
      if (missing.empty()) return {row, rows.end()};
      if (missing.size() < fewest_missing.size()) fewest_missing = missing;
    }
  }
  throw BadInput(
      fmt::format("no header names the column{} {}; a workload is CSV with the columns N,C,H,W,F,K,S,P or M,N,K, JSON, "
                  "MIOpenDriver commands or an ONNX model",
                  fewest_missing.size() == 1 ? "" : "s", fmt::join(fewest_missing, ",")));
}

// A spreadsheet's column sums could pass for a layer.
bool is_totals_row(const CsvRow& row) {
  const std::string label = lowercase(row.cells.front());
  return label == "total" || label == "totals";
}

// A misspelt column would silently take its default.
void note_ignored_columns(const std::vector<std::string>& header, const Record& record, Drafts& drafts) {
  const FieldNames known(record.asked(), "column");
  std::vector<std::string> ignored;
  for (const std::string& column : header) {
    if (column.empty() || known.has(column)) continue;
    const std::optional<std::string> near = column.size() > 2 ? closest_word(column, record.asked()) : std::nullopt;
    ignored.push_back(fmt::format("'{}'{}", column, near ? " (did you mean '" + *near + "'?)" : ""));
  }
  if (!ignored.empty()) drafts.note(fmt::format("Columns that are ignored: {}.", fmt::join(ignored, ", ")));
}

}  // namespace

Drafts read_csv(std::string_view text) {
  const std::vector<CsvRow> table = table_in(text);
  const std::vector<std::string>& header = table.front().cells;
  const FieldNames columns(header, "column");
  const ShapeForm& form = form_of(columns);
  Drafts drafts;
  if (!form.notice.empty()) drafts.note(std::string(form.notice));
  for (const CsvRow& row : table) {
    if (row.cells == header) continue;  // also where files were joined
    const std::string place = fmt::format("line {}", row.line);
    if (is_totals_row(row)) {
      drafts.left_out.push_back({place, "a row of totals is no layer"});
      continue;
    }
    at_place(place, [&] {
      if (row.cells.size() > header.size()) {
        throw BadInput(fmt::format("it has {} cells and the header {}; put quotes around a cell that holds a comma",
                                   row.cells.size(), header.size()));
      }
      Record record(columns, row.cells);
      ProblemFlags flags;
      form.read(record, flags);
      read_optional_fields(record, flags);
      drafts.add({record.text("name").value_or(""), place, flags, record.count().value_or(1)});
      if (drafts.layers.size() == 1) note_ignored_columns(header, record, drafts);
    });
  }
  return drafts;
}

}  // namespace convtune
