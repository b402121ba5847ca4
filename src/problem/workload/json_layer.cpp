// What one object of a JSON workload means.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "problem/workload/readers.hpp"
#include "problem/workload/record.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

const std::vector<std::string> kRemarks = {"name", "count", "layers", "output_size", "comment", "note", "description"};

// As a CSV cell would have it: [1, [1, 7]] is "1 1x7".
std::string cell_of(const Json& value, const char* separator = " ") {
  if (value.is_string()) return std::string(trimmed(value.get_ref<const std::string&>()));
  if (value.is_null()) return "";
  if (value.is_number_float()) return fmt::to_string(value.get<double>());
  if (!value.is_array()) return value.dump();
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(item.is_null() ? "null" : cell_of(item, "x"));
  return fmt::to_string(fmt::join(items, separator));
}

struct ObjectText {
  std::vector<std::string> keys, cells;

  explicit ObjectText(const Json& object) {
    for (const auto& [key, value] : object.items()) {
      keys.push_back(key);
      cells.push_back(cell_of(value));
    }
  }
};

void read_shape(Record& record, ProblemFlags& flags) {
  flags = {.shape = record.text("shape"),
           .shape1d = record.text("shape1d"),
           .shape3d = record.text("shape3d"),
           .gemm = record.text("gemm")};
  if (!shape_flags_in(flags).empty()) return;
  const FieldNames& names = record.names();
  if (names.has("size") || names.has("channels")) {
    set_shape({record.size("batch"), record.size("channels"), words(record.size("size"), " x"), record.size("filters"),
               record.size("filter_size"), record.text("stride") ? record.size("stride") : "1", "0"},
              flags);
  } else if (names.has("N") || names.has("M")) {
    form_of(names).read(record, flags);
  } else {
    throw BadInput(
        R"(this object states no problem; give it "shape": [N,C,H,W,F,K,S,P], "gemm": [M,N,K] or "problem")");
  }
}

// A misspelt field would silently take its default.
void refuse_unknown(const std::vector<std::string>& keys, std::vector<std::string> known) {
  known.insert(known.end(), kRemarks.begin(), kRemarks.end());
  const FieldNames names(known, "field");
  for (const std::string& key : keys) {
    if (names.has(key) || key.starts_with('_') || key.starts_with('$')) continue;
    const std::optional<std::string> near = key.size() > 1 ? closest_word(key, known) : std::nullopt;
    throw BadInput(
        fmt::format("this problem has no field '{}'; {}", key, near ? "did you mean '" + *near + "'?" : "remove it"));
  }
}

// Printed problems spell out their defaults, which must follow a flag such as --dtype as other defaults do.
ProblemFlags without_defaults(ProblemFlags flags) {
  const Problem stated = parse_problem(flags);
  for (const auto field : {&ProblemFlags::out_dtype, &ProblemFlags::beta, &ProblemFlags::epilogue}) {
    ProblemFlags fewer = flags;
    (fewer.*field).reset();
    if (parse_problem(fewer) == stated) flags = fewer;
  }
  return flags;
}

}  // namespace

ProblemFlags flags_in_json(const Json& problem) {
  if (!problem.is_object())
    throw BadInput(fmt::format("its problem is {}, but must be an object", problem.type_name()));
  if (problem.contains("size") && problem["size"].is_number()) {
    throw BadInput("size is one number; give a list with one for each axis, such as [56, 56]");
  }
  const ObjectText text(problem);
  const FieldNames fields(text.keys, "field");
  Record record(fields, text.cells);
  ProblemFlags flags;
  read_shape(record, flags);
  read_optional_fields(record, flags);
  refuse_unknown(text.keys, record.asked());
  return flags;
}

// An entry of `workload --json` has several names for its count. The first takes what the others leave.
void add_json_layer(const Json& entry, const std::string& place, Drafts& drafts) {
  const ProblemFlags flags = without_defaults(flags_in_json(entry.contains("problem") ? entry["problem"] : entry));
  const ObjectText text(entry);
  const FieldNames fields(text.keys, "field");
  Record record(fields, text.cells);
  std::vector<std::string> names;
  if (const auto listed = entry.find("layers"); listed != entry.end() && listed->is_array()) {
    for (const Json& name : *listed) names.push_back(cell_of(name));
  }
  if (const std::optional<std::string> name = record.text("name"); names.empty()) names = {name.value_or("")};
  const i64 others = static_cast<i64>(names.size()) - 1;
  const i64 count = record.count().value_or(others + 1);
  if (count <= others)
    throw BadInput(fmt::format("count {} is below the {} names in layers; correct it", count, others + 1));
  for (size_t i = 0; i < names.size(); ++i) drafts.add({names[i], place, flags, i == 0 ? count - others : 1});
}

}  // namespace convtune
