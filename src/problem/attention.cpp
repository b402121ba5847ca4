#include "problem/attention.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "problem/names.hpp"
#include "support/error.hpp"
#include "support/hash.hpp"

namespace convtune {
namespace {

constexpr std::array<std::string_view, 3> kMaskNames = {"none", "causal", "additive"};
constexpr i64 kLongestAttentionAxis = i64{1} << 24;    // kernels add tiles to such a size, in an int
constexpr i64 kLargestAttentionExtent = i64{1} << 38;  // TMA takes strides below 2^40 bytes
constexpr i64 kAlignedElements = 8;

Size if_several(Size count, Size stride) { return count.most() > 1 ? stride : Size(0); }

// A tensor's axes but its columns, as pairs of a stride and a size.
std::array<std::pair<Size, Size>, 3> outer_axes(const AttentionTensor& tensor) {
  return {
      {{tensor.strides.batch, tensor.batch}, {tensor.strides.head, tensor.heads}, {tensor.strides.row, tensor.rows}}};
}

void check_attention_sizes(const AttentionProblem& problem) {
  for (const auto& [name, size] : {std::pair{"batch", problem.batch},
                                   {"heads", problem.heads},
                                   {"queries", problem.queries},
                                   {"keys", problem.keys}}) {
    if (size.least() < 1 || size.most() > kLongestAttentionAxis) {
      throw BadInput(fmt::format("attention's {} must be from 1 to {}, not {}", name, kLongestAttentionAxis, size));
    }
  }
  for (const auto& [name, size] : {std::pair{"head_size", problem.head_size}, {"value_size", problem.value_size}}) {
    if (size < kSmallestHead || size > kLargestHead || size % kAlignedElements != 0) {
      throw BadInput(fmt::format("attention's {} must be a multiple of {} from {} to {}, not {}", name,
                                 kAlignedElements, kSmallestHead, kLargestHead, size));
    }
  }
  if (problem.batch.most() * problem.heads.most() >
      kLargestAttentionExtent / std::max(problem.queries.most(), problem.keys.most())) {
    throw BadInput("attention has more than 2^38 rows of queries or keys; use a smaller batch");
  }
}

void check_row_strides(const AttentionTensor& tensor) {
  i64 extent = tensor.columns.most();
  for (const auto& [stride, size] : outer_axes(tensor)) {
    if (stride.least() < 0)
      throw BadInput(fmt::format("{}_strides must not be negative, and one is {}", tensor.name, stride));
    if (tensor.name != "mask" && stride % kAlignedElements != 0) {
      throw BadInput(fmt::format("{}_strides must be multiples of {} elements (16 bytes), and one is {}", tensor.name,
                                 kAlignedElements, stride));
    }
    extent += std::min(stride.most(), kLargestAttentionExtent) * (size.most() - 1);
    if (extent > kLargestAttentionExtent) {
      throw BadInput(fmt::format("attention's {} spans more than 2^38 elements", tensor.name));
    }
  }
}

void check_rows_are_apart(const AttentionTensor& output) {
  const auto repeats = [](const std::pair<Size, Size>& axis) { return axis.first == 0 && axis.second != 1; };
  if (!output.has_separate_rows() || std::ranges::any_of(outer_axes(output), repeats)) {
    throw BadInput("output_strides make rows overlap; each stride must step over all that the smaller ones span");
  }
}

AttentionMask attention_mask_named(const std::string& name) {
  const auto* found = std::find(kMaskNames.begin(), kMaskNames.end(), name);
  if (found == kMaskNames.end()) {
    throw BadInput(fmt::format("unknown mask '{}'; use one of {}", name, fmt::join(kMaskNames, ", ")));
  }
  return static_cast<AttentionMask>(found - kMaskNames.begin());
}

i64 attention_size_from(const Json& value, std::string_view field) {
  if (!value.is_number_integer()) throw BadInput(fmt::format("{} takes whole numbers, not {}", field, value.dump()));
  return value.get<i64>();
}

RowStrides row_strides_from(const Json& list, std::string_view field) {
  if (!list.is_array() || list.size() != 3) {
    throw BadInput(fmt::format("{} must be [batch, head, row], not {}", field, list.dump()));
  }
  return {attention_size_from(list[0], field), attention_size_from(list[1], field),
          attention_size_from(list[2], field)};
}

AttentionProblem unchecked_attention_from(const Json& json) {
  const auto size_or = [&](const char* field, i64 absent) {
    return json.contains(field) ? attention_size_from(json[field], field) : absent;
  };
  AttentionProblem problem{.dtype = parse_data_type(json.value("dtype", "f16")),
                           .batch = size_or("batch", 1),
                           .heads = size_or("heads", 1),
                           .queries = attention_size_from(json.at("queries"), "queries"),
                           .head_size = attention_size_from(json.at("head_size"), "head_size"),
                           .mask = attention_mask_named(json.value("mask", "none"))};
  problem.keys = size_or("keys", problem.queries);
  problem.value_size = size_or("value_size", problem.head_size);
  problem = with_dense_strides(problem);
  problem.scale = json.contains("scale") ? parse_factor("scale", json["scale"].dump())
                                         : static_cast<float>(1 / std::sqrt(static_cast<double>(problem.head_size)));
  for (const auto& [field, strides] : {std::pair{"query_strides", &problem.query_strides},
                                       {"key_strides", &problem.key_strides},
                                       {"value_strides", &problem.value_strides},
                                       {"mask_strides", &problem.mask_strides},
                                       {"output_strides", &problem.output_strides}}) {
    if (json.contains(field)) *strides = row_strides_from(json[field], field);
  }
  return problem;
}

}  // namespace

std::string_view to_string(AttentionMask mask) { return kMaskNames.at(static_cast<size_t>(mask)); }

bool AttentionTensor::has_separate_rows() const {
  auto axes = outer_axes(*this);
  std::ranges::sort(axes, {}, [](const auto& axis) { return std::pair(axis.first.most(), axis.second.most()); });
  Size span = columns;
  for (const auto& [stride, size] : axes) {
    if (stride != 0 && !always_at_most(span, stride)) return false;
    span += stride * (size - 1);
  }
  return true;
}

std::vector<AttentionTensor> AttentionProblem::tensors() const {
  std::vector<AttentionTensor> all;
  const auto add = [&](std::string_view name, Size rows, Size columns, const RowStrides& strides) {
    const RowStrides used{if_several(batch, strides.batch), if_several(heads, strides.head),
                          if_several(rows, strides.row)};
    all.push_back({name, batch, heads, rows, columns, used});
  };
  add("query", queries, head_size, query_strides);
  add("key", keys, head_size, key_strides);
  add("value", keys, value_size, value_strides);
  if (mask == AttentionMask::additive) add("mask", queries, keys, mask_strides);
  add("output", queries, value_size, output_strides);
  return all;
}

bool AttentionProblem::operator==(const AttentionProblem& other) const {
  return canonical_key(*this) == canonical_key(other);
}

Size AttentionProblem::tensor_bytes() const {
  Size bytes = 0;
  for (const AttentionTensor& tensor : tensors()) bytes += tensor.extent() * size_of(dtype);
  return bytes;
}

double AttentionProblem::flops() const {
  const Size diagonal = min(queries, keys);
  const Size pairs =
      mask == AttentionMask::causal ? diagonal * (diagonal + 1) / 2 + (queries - diagonal) * keys : queries * keys;
  return 2 * real(batch * heads) * real(pairs) * static_cast<double>(head_size + value_size);
}

double AttentionProblem::least_traffic_bytes() const {
  double bytes = 0;
  for (AttentionTensor tensor : tensors()) {
    if (mask == AttentionMask::causal) tensor.rows = min(tensor.rows, queries);
    auto elements = real(tensor.columns);
    for (const auto& [stride, size] : outer_axes(tensor)) elements *= stride == 0 ? 1 : real(size);
    bytes += std::min(elements, real(tensor.extent())) * static_cast<double>(size_of(dtype));
  }
  return bytes;
}

AttentionProblem with_dense_strides(AttentionProblem problem) {
  check_attention_sizes(problem);
  const auto dense = [&](Size rows, Size columns) {
    return RowStrides{if_several(problem.batch, problem.heads * rows * columns),
                      if_several(problem.heads, rows * columns), if_several(rows, columns)};
  };
  problem.query_strides = dense(problem.queries, problem.head_size);
  problem.key_strides = dense(problem.keys, problem.head_size);
  problem.value_strides = dense(problem.keys, problem.value_size);
  problem.output_strides = dense(problem.queries, problem.value_size);
  problem.mask_strides = problem.mask == AttentionMask::additive ? dense(problem.queries, problem.keys) : RowStrides{};
  return problem;
}

void check(const AttentionProblem& problem) {
  if (problem.dtype != DataType::f16 && problem.dtype != DataType::bf16) {
    throw BadInput(fmt::format("attention takes f16 or bf16, not {}", to_string(problem.dtype)));
  }
  check_attention_sizes(problem);
  // Kernels find the largest score before they scale it, and fold log2(e) into the scale.
  if (!std::isnormal(problem.scale) || problem.scale < 0 || problem.scale > std::numeric_limits<float>::max() / 2) {
    throw BadInput(fmt::format("attention's scale must be positive and finite, not {}", problem.scale));
  }
  if (problem.mask != AttentionMask::additive && problem.mask_strides != RowStrides{}) {
    throw BadInput("mask_strides apply only to an additive mask; leave them out");
  }
  const std::vector<AttentionTensor> tensors = problem.tensors();
  for (const AttentionTensor& tensor : tensors) check_row_strides(tensor);
  check_rows_are_apart(tensors.back());
}

std::string canonical_key(const AttentionProblem& problem) {
  std::string key = fmt::format("attention {} n{} h{} q{} k{} d{} v{} scale{} mask:{}", to_string(problem.dtype),
                                problem.batch, problem.heads, problem.queries, problem.keys, problem.head_size,
                                problem.value_size, problem.scale, to_string(problem.mask));
  for (const AttentionTensor& tensor : problem.tensors()) {
    key +=
        fmt::format(" {}@{},{},{}", tensor.name.front(), tensor.strides.batch, tensor.strides.head, tensor.strides.row);
  }
  return key;
}

std::string to_flags(const AttentionProblem& problem) {
  return fmt::format("attention {} {}x{} heads of {}, {} queries, {} keys{} (#{:.8})", to_string(problem.dtype),
                     problem.batch, problem.heads, problem.head_size, problem.queries, problem.keys,
                     problem.mask == AttentionMask::none ? "" : fmt::format(", {} mask", to_string(problem.mask)),
                     hash_hex(canonical_key(problem)));
}

void to_json(Json& json, const AttentionProblem& problem) {
  json = Json::object();
  json["op"] = "attention";
  json["dtype"] = to_string(problem.dtype);
  json["batch"] = problem.batch;
  json["heads"] = problem.heads;
  json["queries"] = problem.queries;
  json["keys"] = problem.keys;
  json["head_size"] = problem.head_size;
  json["value_size"] = problem.value_size;
  json["scale"] = Json::parse(fmt::format("{}", problem.scale));  // through its shortest text
  json["mask"] = to_string(problem.mask);
  for (const AttentionTensor& tensor : problem.tensors()) {
    json[fmt::format("{}_strides", tensor.name)] = {tensor.strides.batch, tensor.strides.head, tensor.strides.row};
  }
}

void from_json(const Json& json, AttentionProblem& problem) {
  try {
    const AttentionProblem read = unchecked_attention_from(json);
    check(read);
    problem = read;
  } catch (const Json::exception& error) {
    throw BadInput(fmt::format("this JSON does not describe attention: {}", json_complaint(error)));
  }
}

}  // namespace convtune
