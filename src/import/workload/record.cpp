#include "import/workload/record.hpp"

#include <fmt/core.h>

#include "import/workload/draft.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

struct OptionalField {
  std::vector<std::string_view> names;
  std::optional<std::string> ProblemFlags::*flag;
};

const std::vector<OptionalField> kCommonFields = {{{"dtype"}, &ProblemFlags::dtype},
                                                  {{"out_dtype"}, &ProblemFlags::out_dtype}};

const std::vector<OptionalField> kProductFields = {{{"op", "operation"}, &ProblemFlags::op},
                                                   {{"accumulate"}, &ProblemFlags::accumulate},
                                                   {{"epilogue"}, &ProblemFlags::epilogue}};

const std::vector<OptionalField> kConvolutionFields = {{{"D", "dilation"}, &ProblemFlags::dilation},
                                                       {{"G", "groups"}, &ProblemFlags::groups},
                                                       {{"pads"}, &ProblemFlags::pads},
                                                       {{"output_pad"}, &ProblemFlags::output_pad},
                                                       {{"layout"}, &ProblemFlags::layout}};

const std::vector<OptionalField> kGemmFields = {{{"gemm_batch", "batch"}, &ProblemFlags::gemm_batch},
                                                {{"alpha"}, &ProblemFlags::alpha},
                                                {{"beta"}, &ProblemFlags::beta},
                                                {{"weight_dtype"}, &ProblemFlags::weight_dtype},
                                                {{"group_size"}, &ProblemFlags::group_size}};

// D is the dilation, except in D,H,W, which is how --shape3d orders the sizes.
bool is_d_the_depth(const FieldNames& names) {
  const std::optional<size_t> d = names.place_of("D");
  return d && !names.has("depth") && names.place_of("H") == *d + 1 && names.place_of("W") == *d + 2;
}

void refuse_unclear_d(Record& row) {
  const FieldNames& names = row.names();
  const std::optional<size_t> d = names.place_of("D");
  if (!d || names.has("depth") || row.value("D").value_or("1") == "1") return;
  for (const char* size : {"H", "W"}) {
    if (names.place_of(size) != *d + 1 && names.place_of(size) != *d - 1) continue;
    throw BadInput(fmt::format(
        "{} D is next to {}, so it could be the depth or the dilation; name it depth or dilation", names.noun(), size));
  }
}

void read_convolution(Record& row, ProblemFlags& flags) {
  std::vector<std::string> sizes = {row.size("H"), row.size("W")};
  const std::string_view depth = is_d_the_depth(row.names()) ? "D" : "depth";
  if (depth != "D") refuse_unclear_d(row);
  if (row.text(depth)) sizes.insert(sizes.begin(), row.size(depth));
  set_shape({row.size("N"), row.size("C"), sizes, row.size("F"), row.size("K"), row.size("S"), row.size("P")}, flags);
}

void read_gemm(Record& row, ProblemFlags& flags) {
  flags.gemm = fmt::format("{},{},{}", row.size("M"), row.size("N"), row.size("K"));
}

void read_deepbench_convolution(Record& row, ProblemFlags& flags) {
  refuse_unclear_d(row);
  const auto pair = [&](std::string_view height, std::string_view width) {
    return row.size(height) + "x" + row.size(width);
  };
  set_shape({row.size("n"),
             row.size("c"),
             {row.size("h"), row.size("w")},
             row.size("k"),
             pair("r", "s"),
             pair("stride_h", "stride_w"),
             pair("pad_h", "pad_w")},
            flags);
}

void read_deepbench_gemm(Record& row, ProblemFlags& flags) {
  set_column_major_gemm(row.size("m"), row.size("n"), row.size("k"), row.is_set("a_t"), row.is_set("b_t"), flags);
}

const ShapeForm kConvolution = {{"N", "C", "H", "W", "F", "K", "S", "P"}, read_convolution};
const ShapeForm kGemm = {{"M", "N", "K"}, read_gemm};
const ShapeForm kDeepBenchConvolution = {
    {"w", "h", "c", "n", "k", "s", "r", "pad_w", "pad_h", "stride_w", "stride_h"},
    read_deepbench_convolution,
    "These are DeepBench's columns: k counts the filters, which are r high and s wide."};
const ShapeForm kDeepBenchGemm = {
    {"m", "n", "k", "a_t", "b_t"},
    read_deepbench_gemm,
    "These are DeepBench's column-major GEMMs. Row-major, m and n change places, and so do a_t and b_t."};

// Fills only the flags that are still empty.
void read_fields(const std::vector<OptionalField>& fields, Record& record, ProblemFlags& flags) {
  for (const OptionalField& field : fields) {
    std::optional<std::string> stated;
    for (const std::string_view name : field.names) {
      if (name == "D" && is_d_the_depth(record.names())) continue;
      const std::optional<std::string> value = record.value(name);
      if (stated && value && stated != value) {
        throw BadInput(fmt::format("{} is '{}' and {} is '{}', but they mean the same; remove one", field.names.front(),
                                   *stated, name, *value));
      }
      if (value) stated = value;
    }
    if (!(flags.*field.flag)) flags.*field.flag = stated;
  }
}

}  // namespace

std::string bare_name(std::string_view field) {
  std::string name = lowercase(field);
  std::erase_if(name, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return name;
}

FieldNames::FieldNames(const std::vector<std::string>& names, std::string_view noun) : noun_(noun) {
  for (size_t i = 0; i < names.size(); ++i) places_.emplace(bare_name(names[i]), i);
}

bool FieldNames::has(std::string_view name) const { return places_.contains(bare_name(name)); }

std::optional<size_t> FieldNames::place_of(std::string_view name) const {
  const auto [first, last] = places_.equal_range(bare_name(name));
  if (first == last) return std::nullopt;
  if (std::next(first) != last) throw BadInput(fmt::format("there is {} {} twice; remove one", noun_, name));
  return first->second;
}

std::optional<std::string> Record::text(std::string_view name) {
  asked_.emplace_back(name);
  const std::optional<size_t> place = names_.place_of(name);
  if (!place || *place >= values_.size() || values_[*place].empty()) return std::nullopt;
  return values_[*place];
}

// Data frames write 3 as 3.0, and NumPy as 3.000e+00. Three zeros alone may be a thousands group, and are left to be
// refused.
std::optional<std::string> Record::value(std::string_view name) {
  std::optional<std::string> cell = text(name);
  if (cell && (cell->ends_with(".0") || cell->ends_with(".00"))) cell->erase(cell->rfind('.'));
  if (cell && lowercase(*cell).find("e+") != std::string::npos) {
    if (const std::optional<double> number = parse_number<double>(*cell)) cell = fmt::format("{}", *number);
  }
  return cell;
}

std::string Record::size(std::string_view name) {
  const std::optional<std::string> cell = value(name);
  if (!cell) {
    throw BadInput(fmt::format("{} {} is {}; fill it in", names_.noun(), name, names_.has(name) ? "empty" : "missing"));
  }
  if (cell->find(',') != std::string::npos) {
    throw BadInput(fmt::format("{} {} is '{}'; write it without a comma, as 1024 or 1x7", names_.noun(), name, *cell));
  }
  return *cell;
}

bool Record::is_set(std::string_view name) {
  const std::string cell = value(name).value_or("0");
  const std::string word = lowercase(cell);
  if (word == "1" || word == "true" || word == "yes" || word == "t") return true;
  if (word == "0" || word == "false" || word == "no" || word == "n") return false;
  throw BadInput(fmt::format("{} {} is '{}'; write 0 or 1", names_.noun(), name, cell));
}

std::optional<i64> Record::count() {
  const std::optional<std::string> cell = value("count");
  if (!cell) return std::nullopt;
  const std::optional<i64> count = parse_integer(*cell);
  if (!count) throw BadInput(fmt::format("count '{}' is not a whole number", *cell));
  check_size("count", *count, 1);
  return count;
}

const ShapeForm& form_of(const FieldNames& names) {
  if (names.has("M") && !names.has("H")) return names.has("a_t") || names.has("b_t") ? kDeepBenchGemm : kGemm;
  return names.has("r") && names.has("pad_w") && !names.has("F") ? kDeepBenchConvolution : kConvolution;
}

std::vector<std::string_view> missing_fields(const FieldNames& names) {
  std::vector<std::string_view> missing = form_of(names).fields;
  std::erase_if(missing, [&](std::string_view field) { return names.has(field); });
  return missing;
}

std::vector<std::string> optional_field_names() {
  std::vector<std::string> names = {"trans_a", "trans_b"};
  for (const auto* fields : {&kCommonFields, &kProductFields, &kConvolutionFields, &kGemmFields}) {
    for (const OptionalField& field : *fields) names.insert(names.end(), field.names.begin(), field.names.end());
  }
  return names;
}

std::vector<std::string> shape_field_names() {
  std::vector<std::string> names = {"depth"};
  for (const ShapeForm* form : {&kConvolution, &kGemm, &kDeepBenchConvolution, &kDeepBenchGemm}) {
    names.insert(names.end(), form->fields.begin(), form->fields.end());
  }
  return names;
}

void read_optional_fields(Record& record, ProblemFlags& flags) {
  read_fields(kCommonFields, record, flags);
  if (flags.map || flags.reduce) return;
  read_fields(kProductFields, record, flags);
  read_fields(flags.gemm ? kGemmFields : kConvolutionFields, record, flags);
  if (flags.gemm) {
    flags.trans_a = record.is_set("trans_a") || flags.trans_a;
    flags.trans_b = record.is_set("trans_b") || flags.trans_b;
  }
}

}  // namespace convtune
