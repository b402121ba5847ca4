#include "import/workload/json_layer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "import/workload/attention_layer.hpp"
#include "import/workload/readers.hpp"
#include "import/workload/record.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

const std::vector<std::string> kLayerFields = {"name", "count", "layers", "output_size"};
const std::vector<std::string> kJsonShapeFields = {"shape",   "shape1d",  "shape3d", "gemm",        "size",
                                                   "batch",   "channels", "filters", "filter_size", "stride",
                                                   "problem", "map",      "reduce",  "axes",        "shapes"};

bool is_named(std::string_view key, const char* name) { return bare_name(key) == bare_name(name); }

// Its `layers` are its convolutions. Anywhere else, they are the names of the layers that have a problem.
bool is_chain(const Json& problem) { return problem.contains("op") && problem["op"] == "chain"; }

bool is_remark(const std::string& key) {
  static const FieldNames kRemarks({"comment", "note", "description"}, "field");
  return kRemarks.has(key) || key.starts_with('_') || key.starts_with('$');
}

const std::vector<std::string>& problem_field_names() {
  static const std::vector<std::string> kNames = [] {
    std::vector<std::string> names = optional_field_names();
    for (const auto& more : {kJsonShapeFields, shape_field_names()})
      names.insert(names.end(), more.begin(), more.end());
    return names;
  }();
  return kNames;
}

bool is_problem_field(const std::string& key) {
  static const FieldNames kFields(problem_field_names(), "field");
  return kFields.has(key);
}

// As a CSV cell would have it: [1, [1, 7]] is "1 1x7".
std::string cell_of(const Json& value, const char* separator = " ") {
  if (value.is_string()) return std::string(trimmed(value.get_ref<const std::string&>()));
  if (value.is_null()) return "";
  if (value.is_number_float()) return fmt::to_string(value.get<double>());
  if (!value.is_array()) return value.dump();
  std::vector<std::string> items;
  for (const Json& item : value) {
    const std::string cell = cell_of(item, "x");
    items.push_back(cell.empty() ? item.dump() : cell);  // so that it is refused, not skipped
  }
  return fmt::to_string(fmt::join(items, separator));
}

// {"a": [8, 64], "b": [64]} is "a=8x64,b=64".
std::string shapes_cell(const Json& shapes) {
  if (!shapes.is_object()) return cell_of(shapes, "x");
  std::vector<std::string> entries;
  for (const auto& [name, shape] : shapes.items()) entries.push_back(name + "=" + cell_of(shape, "x"));
  return fmt::to_string(fmt::join(entries, ","));
}

// An empty cell takes the default, which is not what an empty list or an empty epilogue says.
void add_field(const std::string& key, const Json& value, JsonFields& fields) {
  if (is_remark(key)) return;
  std::string cell = is_named(key, "shapes") ? shapes_cell(value) : cell_of(value);
  if (cell.empty() && is_named(key, "epilogue")) {
    if (!value.is_array()) throw BadInput(fmt::format(R"({} is {}; write "none", or remove it)", key, value.dump()));
    cell = "none";
  }
  if (cell.empty() && value.is_array() && is_problem_field(key)) {
    throw BadInput(fmt::format("{} is an empty list; fill it in, or remove it", key));
  }
  if (is_named(key, "size") && value.is_number()) {
    throw BadInput("size is one number; give a list with one for each axis, such as [56, 56]");
  }
  fields.keys.push_back(key);
  fields.cells.push_back(std::move(cell));
}

JsonFields fields_in(const Json& problem) {
  if (!problem.is_object()) {
    throw BadInput(fmt::format("its problem is {}, but must be an object", problem.type_name()));
  }
  JsonFields fields;
  for (const auto& [key, value] : problem.items()) {
    if (key != "layers" || !is_chain(problem)) add_field(key, value, fields);
  }
  return fields;
}

void read_loops(Record& record, ProblemFlags& flags) {
  flags = {.map = record.text("map"),
           .reduce = record.text("reduce"),
           .axes = record.value("axes"),
           .shapes = record.text("shapes")};
  const std::string own = flags.reduce ? "reduce" : "map";
  if (const std::string op = record.text("op").value_or(own); lowercase(op) != own) {
    throw BadInput(fmt::format("op is '{}', but its other fields make it '{}'; remove op", op, own));
  }
}

void read_shape(Record& record, ProblemFlags& flags) {
  if (record.text("map") || record.text("reduce")) return read_loops(record, flags);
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
        R"(this object states no problem; give it "shape": [N,C,H,W,F,K,S,P], "gemm": [M,N,K], "map" or "problem")");
  }
}

// A misspelt field would silently take its default.
void refuse_unknown(const std::vector<std::string>& keys, std::vector<std::string> known) {
  known.insert(known.end(), kLayerFields.begin(), kLayerFields.end());
  const FieldNames names(known, "field");
  for (const std::string& key : keys) {
    if (names.has(key)) continue;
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

ProblemFlags read_problem(const JsonFields& fields, Record& record) {
  ProblemFlags flags;
  read_shape(record, flags);
  read_optional_fields(record, flags);
  refuse_unknown(fields.keys, record.asked());
  return flags;
}

// A kernel of a compiled model, as convtune prints it.
std::optional<Problem> compiled_in(const Json& entry, const JsonFields& fields) {
  const Json& problem = entry.contains("problem") ? entry["problem"] : entry;
  constexpr std::array kOnlyInModels = {"loops", "pitch", "formula", "constant_weights"};
  if (!is_chain(problem) && std::ranges::none_of(kOnlyInModels, [&](const char* key) { return problem.contains(key); }))
    return std::nullopt;
  for (const std::string& key : fields.keys) {
    if (problem.contains(key) || !is_problem_field(key)) continue;
    throw BadInput(fmt::format("'{}' cannot change a kernel of a compiled model; remove it", key));
  }
  return problem.get<Problem>();
}

// Those of `layers`, in the entry or in its problem.
std::vector<std::string> listed_names(const Json& entry) {
  std::vector<std::string> names;
  for (const auto& [key, value] : entry.items()) {
    if (key == "problem" && names.empty()) names = listed_names(value);
    if (!is_named(key, "layers") || value.is_null() || is_chain(entry)) continue;
    if (!value.is_array() ||
        std::any_of(value.begin(), value.end(), [](const Json& item) { return item.is_structured(); })) {
      throw BadInput(fmt::format(R"(within a layer, {} must be a list of names, such as ["q", "k"])", key));
    }
    names.clear();
    for (const Json& name : value) names.push_back(cell_of(name));
  }
  return names;
}

}  // namespace

ProblemFlags flags_in_json(const Json& problem) {
  const JsonFields fields = fields_in(problem);
  const FieldNames names(fields.keys, "field");
  Record record(names, fields.cells);
  return read_problem(fields, record);
}

JsonLayers::JsonLayers(const Json& surroundings) {
  const FieldNames optional(optional_field_names(), "field");
  for (const auto& [key, value] : surroundings.items()) {
    // `batch` would be the N of a convolution but the number of a GEMM's products.
    if (optional.has(key) && !is_named(key, "batch")) {
      add_field(key, value, defaults_);
    } else if (is_problem_field(key) || is_named(key, "count")) {
      throw BadInput(fmt::format("'{}' has no meaning beside the list of layers; state it in each layer", key));
    } else {
      ignore(key);
    }
  }
}

// Printed results have many fields beside a problem, so only those that look misspelt are refused.
void JsonLayers::ignore(const std::string& key) {
  if (is_remark(key) || !ignored_.insert(key).second || key.size() < 4) return;
  if (key == "grid_size") return;  // info.json has it, and it is no misspelt group_size
  if (const std::optional<std::string> near = closest_word(key, problem_field_names())) {
    throw BadInput(fmt::format("there is no field '{}'; did you mean '{}'? If not, name it '_{}'", key, *near, key));
  }
}

// With those beside `problem` as if they were inside it.
JsonFields JsonLayers::fields_of(const Json& entry) {
  if (!entry.contains("problem")) return fields_in(entry);
  static const FieldNames kOfLayer(kLayerFields, "field");
  JsonFields fields = fields_in(entry["problem"]);
  const FieldNames inside(fields.keys, "field");
  for (const auto& [key, value] : entry.items()) {
    if (key == "problem") continue;
    if (!kOfLayer.has(key) && !is_problem_field(key)) {
      ignore(key);
    } else if (const std::optional<size_t> place = inside.place_of(key); !place) {
      add_field(key, value, fields);
    } else if (fields.cells[*place] != cell_of(value)) {
      throw BadInput(fmt::format("{} is '{}' inside problem and '{}' beside it; remove one", key, fields.cells[*place],
                                 cell_of(value)));
    }
  }
  return fields;
}

// With the defaults for what it does not state.
ProblemFlags JsonLayers::flags_of(const JsonFields& fields, Record& record) {
  const ProblemFlags own = read_problem(fields, record);
  ProblemFlags flags = own;
  if (!defaults_.keys.empty()) {
    const FieldNames default_keys(defaults_.keys, "field");
    Record defaults(default_keys, defaults_.cells);
    read_optional_fields(defaults, flags);
    if (record.text("trans_a") || record.names().has("b_t")) flags.trans_a = own.trans_a;
    if (record.text("trans_b") || record.names().has("a_t")) flags.trans_b = own.trans_b;
    asked_defaults_.insert(defaults.asked().begin(), defaults.asked().end());
  }
  return without_defaults(flags);
}

// Of the defaults, only the type applies to attention.
Draft JsonLayers::attention_of(const JsonFields& fields, Record& record) {
  const FieldNames default_keys(defaults_.keys, "field");
  Draft draft{.name = "", .place = "", .flags = {.dtype = record.text("dtype")}, .attention = read_attention(record)};
  refuse_unknown(fields.keys, record.asked());
  if (!draft.flags.dtype) draft.flags.dtype = Record(default_keys, defaults_.cells).text("dtype");
  asked_defaults_.insert("dtype");
  return draft;
}

// An entry of `workload --json` has several names for its count. The first takes what the others leave.
void JsonLayers::add(const Json& entry, const std::string& place) {
  const JsonFields fields = fields_of(entry);
  const FieldNames keys(fields.keys, "field");
  Record record(keys, fields.cells);
  Draft draft{.name = "", .place = "", .flags = {}, .compiled = compiled_in(entry, fields)};
  if (!draft.compiled) {
    draft = states_attention(record) ? attention_of(fields, record) : Draft{"", "", flags_of(fields, record)};
  }

  std::vector<std::string> names = listed_names(entry);
  const std::optional<std::string> name = record.text("name");
  const bool has_list = entry.contains("layers") && entry["layers"].is_array();
  if (names.empty()) names = {name.value_or("")};
  if (name && std::find(names.begin(), names.end(), *name) == names.end()) {
    drafts_.note(fmt::format("The name '{}' is ignored, because layers has the names.", *name));
  }
  const i64 others = std::ssize(names) - 1;
  const i64 count = record.count().value_or(others + 1);
  if (count <= others) {
    throw BadInput(fmt::format("count {} is below the {} names in layers; correct it", count, others + 1));
  }
  for (size_t i = 0; i < names.size(); ++i) {
    drafts_.add({names[i], place, draft.flags, i == 0 ? count - others : 1, draft.attention, draft.compiled, has_list});
  }
}

Drafts JsonLayers::finish() {
  const FieldNames asked({asked_defaults_.begin(), asked_defaults_.end()}, "field");
  for (const std::string& key : defaults_.keys) {
    if (!asked.has(key)) ignored_.insert(key);
  }
  if (!ignored_.empty()) drafts_.note(fmt::format("Fields that are ignored: '{}'.", fmt::join(ignored_, "', '")));
  return std::move(drafts_);
}

}  // namespace convtune
