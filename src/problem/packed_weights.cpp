#include "problem/packed_weights.hpp"

#include <fmt/core.h>

#include <array>

#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

// In the order of WeightType.
constexpr std::array<std::string_view, 3> kWeightTypeNames = {"s4", "u4", "s2"};
constexpr std::array<std::string_view, 3> kOnnxWeightTypeNames = {"int4", "uint4", "int2"};

}  // namespace

std::string_view to_string(WeightType type) { return kWeightTypeNames.at(static_cast<size_t>(type)); }

WeightType parse_weight_type(std::string_view text) {
  const std::string name = lowercase(trimmed(text));
  for (size_t i = 0; i < kWeightTypeNames.size(); ++i) {
    if (name == kWeightTypeNames[i] || name == kOnnxWeightTypeNames[i]) return static_cast<WeightType>(i);
  }
  throw BadInput(fmt::format("'{}' is not a type of packed weights; use s4, u4 or s2", trimmed(text)));
}

PackedWeights::Layout PackedWeights::layout(i64 filters, i64 depth) const {
  const i64 groups = ceil_div(depth, group_size);
  const i64 scales = filters * (depth * bits() / 8);
  const i64 zero_points = scales + 2 * filters * groups;
  return {groups, scales, zero_points, zero_points + (has_zero_points() ? filters * groups : 0)};
}

std::string PackedWeights::describe(i64 filters, i64 depth, DataType dtype) const {
  const Layout at = layout(filters, depth);
  std::string text = fmt::format("{} levels [N][K], lowest bits first; from byte {}, {} scales [N][{}]",
                                 to_string(type), at.scales, to_string(dtype), at.groups);
  if (has_zero_points()) text += fmt::format("; from byte {}, u8 zero points [N][{}]", at.zero_points, at.groups);
  return text;
}

}  // namespace convtune
