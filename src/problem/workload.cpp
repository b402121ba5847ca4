#include "problem/workload.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "problem/csv.hpp"
#include "support/error.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

constexpr std::array<std::string_view, 8> kShapeColumns = {"N", "C", "H", "W", "F", "K", "S", "P"};

struct FlagColumn {
  std::string_view name;
  std::string_view alias;
  std::optional<std::string> ProblemFlags::*flag;
};

constexpr std::array<FlagColumn, 8> kFlagColumns = {{{"D", "dilation", &ProblemFlags::dilation},
                                                     {"G", "groups", &ProblemFlags::groups},
                                                     {"pads", "pads", &ProblemFlags::pads},
                                                     {"op", "operation", &ProblemFlags::op},
                                                     {"dtype", "dtype", &ProblemFlags::dtype},
                                                     {"out_dtype", "out-dtype", &ProblemFlags::out_dtype},
                                                     {"layout", "layout", &ProblemFlags::layout},
                                                     {"epilogue", "epilogue", &ProblemFlags::epilogue}}};

std::vector<size_t> places_of(std::string_view column, const CsvRow& header) {
  std::vector<size_t> places;
  for (size_t i = 0; i < header.cells.size(); ++i) {
    if (lowercase(header.cells[i]) == lowercase(column)) places.push_back(i);
  }
  return places;
}

std::vector<std::string_view> missing_columns(const CsvRow& header) {
  std::vector<std::string_view> missing;
  for (const std::string_view column : kShapeColumns) {
    if (places_of(column, header).empty()) missing.push_back(column);
  }
  return missing;
}

// The header and the rows below it. The separator is the one under which some row names every needed column.
std::vector<CsvRow> table_in(std::string_view text) {
  std::vector<std::string_view> fewest_missing(kShapeColumns.begin(), kShapeColumns.end());
  for (const char separator : {',', ';', '\t', '|'}) {
    const std::vector<CsvRow> rows = parse_csv(text, separator);
    for (auto row = rows.begin(); row != rows.end(); ++row) {
      const std::vector<std::string_view> missing = missing_columns(*row);
      if (missing.empty()) return {row, rows.end()};
      if (missing.size() < fewest_missing.size()) fewest_missing = missing;
    }
  }
  throw BadInput(fmt::format("no header names the column{} {}; a workload is a CSV file with the columns {}",
                             fewest_missing.size() == 1 ? "" : "s", fmt::join(fewest_missing, ","),
                             fmt::join(kShapeColumns, ",")));
}

// Nothing if the column is absent or the cell empty.
std::optional<std::string> cell_of(std::string_view column, const CsvRow& header, const CsvRow& row) {
  const std::vector<size_t> places = places_of(column, header);
  if (places.size() > 1) throw BadInput(fmt::format("the header names column {} twice; remove one", column));
  if (places.empty() || places[0] >= row.cells.size() || row.cells[places[0]].empty()) return std::nullopt;
  return row.cells[places[0]];
}

// Data frames write 3 as 3.0. Three zeros may be a thousands group, and are left to be refused.
std::optional<std::string> value_of(std::string_view column, const CsvRow& header, const CsvRow& row) {
  std::optional<std::string> cell = cell_of(column, header, row);
  if (cell && (cell->ends_with(".0") || cell->ends_with(".00"))) cell->erase(cell->rfind('.'));
  return cell;
}

std::string shape_of(const CsvRow& header, const CsvRow& row) {
  std::vector<std::string> items;
  for (const std::string_view column : kShapeColumns) {
    const std::optional<std::string> cell = value_of(column, header, row);
    if (!cell) throw BadInput(fmt::format("column {} is empty; fill it in", column));
    if (cell->find(',') != std::string::npos) {
      throw BadInput(fmt::format("column {} is '{}'; write it without a comma, as 1024 or 1x7", column, *cell));
    }
    items.push_back(*cell);
  }
  return fmt::format("{}", fmt::join(items, ","));
}

Layer layer_of(const CsvRow& header, const CsvRow& row, ProblemFlags flags) {
  if (row.cells.size() > header.cells.size()) {
    throw BadInput(fmt::format("it has {} cells and the header {}; put quotes around a cell that holds a comma",
                               row.cells.size(), header.cells.size()));
  }
  flags.shape = shape_of(header, row);
  for (const FlagColumn& column : kFlagColumns) {
    std::optional<std::string>& flag = flags.*column.flag;
    if (!flag) flag = value_of(column.name, header, row);
    if (!flag) flag = value_of(column.alias, header, row);
  }
  const std::string count_text = value_of("count", header, row).value_or("1");
  const std::optional<i64> count = parse_integer(count_text);
  if (!count) throw BadInput(fmt::format("count '{}' is not a whole number", count_text));
  check_size("count", *count, 1);
  return {.name = cell_of("name", header, row).value_or(""), .problem = parse_problem(flags), .count = *count};
}

// A spreadsheet's column sums could pass for a layer.
bool is_totals_row(const CsvRow& row) {
  const std::string label = lowercase(row.cells.front());
  return label == "total" || label == "totals";
}

std::vector<Layer> layers_in(std::string_view text, const ProblemFlags& overrides) {
  const std::vector<CsvRow> table = table_in(text);
  std::vector<Layer> layers;
  for (const CsvRow& row : table) {
    if (row.cells == table.front().cells) continue;  // the header, also where files were joined
    if (is_totals_row(row)) continue;
    try {
      Layer& layer = layers.emplace_back(layer_of(table.front(), row, overrides));
      if (layer.name.empty()) layer.name = fmt::format("layer{}", layers.size());
    } catch (const BadInput& error) {
      throw BadInput(fmt::format("line {}: {}", row.line, error.what()));
    }
  }
  if (layers.empty()) throw BadInput("it has a header but no layers; add a row for each");
  return layers;
}

}  // namespace

std::vector<Layer> read_workload(const std::filesystem::path& path, const ProblemFlags& overrides) {
  if (overrides.shape) throw BadInput("--shape and --workload both say what to compute; give only one");
  const std::string bytes = read_file(path);
  try {
    return layers_in(plain_text(bytes), overrides);
  } catch (const BadInput& error) {
    throw BadInput(fmt::format("{}: {}", path.string(), error.what()));
  }
}

}  // namespace convtune
