#include "problem/workload.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "problem/csv.hpp"
#include "support/error.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

using Flag = std::optional<std::string> ProblemFlags::*;

struct FlagColumn {
  std::vector<std::string_view> names;
  Flag flag;
};

// A file lists convolutions or GEMMs.
struct TableKind {
  Flag shape;
  std::vector<std::string_view> shape_columns;
  std::vector<FlagColumn> flag_columns;  // besides kCommonColumns
};

const std::vector<FlagColumn> kCommonColumns = {{{"op", "operation"}, &ProblemFlags::op},
                                                {{"dtype"}, &ProblemFlags::dtype},
                                                {{"out_dtype"}, &ProblemFlags::out_dtype},
                                                {{"accumulate"}, &ProblemFlags::accumulate},
                                                {{"epilogue"}, &ProblemFlags::epilogue}};

const TableKind kConvolutions = {&ProblemFlags::shape,
                                 {"N", "C", "H", "W", "F", "K", "S", "P"},
                                 {{{"D", "dilation"}, &ProblemFlags::dilation},
                                  {{"G", "groups"}, &ProblemFlags::groups},
                                  {{"pads"}, &ProblemFlags::pads},
                                  {{"output_pad"}, &ProblemFlags::output_pad},
                                  {{"layout"}, &ProblemFlags::layout}}};

const TableKind kGemms = {&ProblemFlags::gemm,
                          {"M", "N", "K"},
                          {{{"gemm_batch", "batch"}, &ProblemFlags::gemm_batch},
                           {{"alpha"}, &ProblemFlags::alpha},
                           {{"beta"}, &ProblemFlags::beta}}};

// "Trans A", "trans-a" and "transA" all name the column trans_a.
std::string bare_name(std::string_view column) {
  std::string name = lowercase(column);
  std::erase_if(name, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return name;
}

std::vector<size_t> places_of(std::string_view column, const CsvRow& header) {
  std::vector<size_t> places;
  for (size_t i = 0; i < header.cells.size(); ++i) {
    if (bare_name(header.cells[i]) == bare_name(column)) places.push_back(i);
  }
  return places;
}

const TableKind& kind_of(const CsvRow& header) {
  return !places_of("M", header).empty() && places_of("H", header).empty() ? kGemms : kConvolutions;
}

std::vector<std::string_view> missing_columns(const CsvRow& header) {
  std::vector<std::string_view> missing;
  for (const std::string_view column : kind_of(header).shape_columns) {
    if (places_of(column, header).empty()) missing.push_back(column);
  }
  return missing;
}

// The header and the rows below it. The separator is the one under which some row names every needed column.
std::vector<CsvRow> table_in(std::string_view text) {
  std::vector<std::string_view> fewest_missing = kConvolutions.shape_columns;
  for (const char separator : {',', ';', '\t', '|'}) {
    const std::vector<CsvRow> rows = parse_csv(text, separator);
    for (auto row = rows.begin(); row != rows.end(); ++row) {
      const std::vector<std::string_view> missing = missing_columns(*row);
      if (missing.empty()) return {row, rows.end()};
      if (missing.size() < fewest_missing.size()) fewest_missing = missing;
    }
  }
  throw BadInput(fmt::format("no header names the column{} {}; a workload is a CSV file with the columns {} or {}",
                             fewest_missing.size() == 1 ? "" : "s", fmt::join(fewest_missing, ","),
                             fmt::join(kConvolutions.shape_columns, ","), fmt::join(kGemms.shape_columns, ",")));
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
  for (const std::string_view column : kind_of(header).shape_columns) {
    const std::optional<std::string> cell = value_of(column, header, row);
    if (!cell) throw BadInput(fmt::format("column {} is empty; fill it in", column));
    if (cell->find(',') != std::string::npos) {
      throw BadInput(fmt::format("column {} is '{}'; write it without a comma, as 1024 or 1x7", column, *cell));
    }
    items.push_back(*cell);
  }
  return fmt::format("{}", fmt::join(items, ","));
}

bool is_set(std::string_view column, const CsvRow& header, const CsvRow& row) {
  const std::string cell = value_of(column, header, row).value_or("0");
  const std::string word = lowercase(cell);
  if (word == "1" || word == "true" || word == "yes" || word == "t") return true;
  if (word == "0" || word == "false" || word == "no" || word == "n") return false;
  throw BadInput(fmt::format("column {} is '{}'; write 0 or 1", column, cell));
}

void fill_flags(const std::vector<FlagColumn>& columns, const CsvRow& header, const CsvRow& row, ProblemFlags& flags) {
  for (const FlagColumn& column : columns) {
    std::optional<std::string>& flag = flags.*column.flag;
    for (const std::string_view name : column.names) {
      if (!flag) flag = value_of(name, header, row);
    }
  }
}

Layer layer_of(const CsvRow& header, const CsvRow& row, ProblemFlags flags) {
  if (row.cells.size() > header.cells.size()) {
    throw BadInput(fmt::format("it has {} cells and the header {}; put quotes around a cell that holds a comma",
                               row.cells.size(), header.cells.size()));
  }
  const TableKind& kind = kind_of(header);
  flags.*kind.shape = shape_of(header, row);
  fill_flags(kCommonColumns, header, row, flags);
  fill_flags(kind.flag_columns, header, row, flags);
  if (flags.gemm) {
    flags.trans_a = flags.trans_a || is_set("trans_a", header, row);
    flags.trans_b = flags.trans_b || is_set("trans_b", header, row);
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
  if (const std::vector<std::string_view> shapes = shape_flags_in(overrides); !shapes.empty()) {
    throw BadInput(fmt::format("{} and --workload both say what to compute; give only one", shapes.front()));
  }
  const std::string bytes = read_file(path);
  try {
    return layers_in(plain_text(bytes), overrides);
  } catch (const BadInput& error) {
    throw BadInput(fmt::format("{}: {}", path.string(), error.what()));
  }
}

}  // namespace convtune
