#include "plan/safetensors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "plan/model_check.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

// Not Json, which finds a key by going through them all: a header has one for each tensor.
using SortedJson = nlohmann::json;

constexpr const char* kMetadataKey = "__metadata__";

using StoredType = std::pair<DataType, std::string_view>;
constexpr std::array<StoredType, 11> kStoredTypes = {{{DataType::f16, "F16"},
                                                      {DataType::bf16, "BF16"},
                                                      {DataType::f32, "F32"},
                                                      {DataType::tf32, "F32"},
                                                      {DataType::e4m3, "F8_E4M3"},
                                                      {DataType::e5m2, "F8_E5M2"},
                                                      {DataType::s8, "I8"},
                                                      {DataType::u8, "U8"},
                                                      {DataType::s32, "I32"},
                                                      {DataType::s64, "I64"},
                                                      {DataType::boolean, "BOOL"}}};

std::string_view stored_name(DataType type) {
  const auto* found = std::ranges::find(kStoredTypes, type, &StoredType::first);
  if (found == kStoredTypes.end()) throw Error(fmt::format("safetensors has no type for {}", to_string(type)));
  return found->second;
}

DataType stored_type_named(const std::string& name) {
  const auto* found = std::ranges::find(kStoredTypes, name, &StoredType::second);
  if (found == kStoredTypes.end()) throw BadInput("a tensor has an unknown type");
  return found->first;
}

std::vector<i64> whole_numbers(const SortedJson& list) {
  if (!std::all_of(list.begin(), list.end(), [](const SortedJson& item) { return item.is_number_unsigned(); })) {
    throw BadInput("a tensor's sizes and offsets are not all whole numbers");
  }
  return list.get<std::vector<i64>>();
}

}  // namespace

std::string header_text(const SafetensorsHeader& header) {
  SortedJson json;
  json[kMetadataKey] = header.metadata;
  i64 offset = 0;
  for (const auto& [name, type] : header.tensors) {
    json[name] = {{"dtype", stored_name(type.dtype)},
                  {"shape", numbers_of(type.shape)},
                  {"data_offsets", {offset, offset + i64{type.bytes()}}}};
    offset += type.bytes();
  }
  std::string text = json.dump(-1, ' ', false, SortedJson::error_handler_t::replace);
  text.resize(static_cast<size_t>(round_up(std::ssize(text), 8)), ' ');
  if (text.size() > SafetensorsHeader::kMostBytes) {
    throw BadInput("the plan takes over 100 MB, which a safetensors file cannot hold; compile the model in parts");
  }
  return text;
}

SafetensorsHeader parse_safetensors_header(std::string_view text, void (*check)(const SafetensorsHeader::Metadata&)) {
  SortedJson json = SortedJson::parse(text);
  SafetensorsHeader header;
  if (json.contains(kMetadataKey)) json.at(kMetadataKey).get_to(header.metadata);
  check(header.metadata);
  json.erase(kMetadataKey);

  std::multimap<std::vector<i64>, SafetensorsHeader::Tensor> by_offsets;
  for (const auto& item : json.items()) {
    const SortedJson& entry = item.value();
    const TensorType type{stored_type_named(entry.at("dtype").get<std::string>()),
                          shape_from(whole_numbers(entry.at("shape")))};
    check_type(type);
    by_offsets.emplace(whole_numbers(entry.at("data_offsets")), SafetensorsHeader::Tensor{item.key(), type});
  }
  i64 end = 0;
  for (auto& [offsets, tensor] : by_offsets) {
    if (end > kMostAreaBytes || offsets != std::vector<i64>{end, end + tensor.type.bytes()}) {
      throw BadInput("its tensors do not follow one another");
    }
    end = offsets[1];
    header.tensors.push_back(std::move(tensor));
  }
  return header;
}

}  // namespace convtune
