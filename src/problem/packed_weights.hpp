#pragma once

#include <string>
#include <string_view>

#include "ir/types.hpp"

namespace convtune {

enum class WeightType { s4, u4, s2 };

std::string_view to_string(WeightType type);
WeightType parse_weight_type(std::string_view text);  // throws BadInput

// A GEMM's B as small integers, its levels. A weight is (level - zero point) * scale, rounded to A's type. Each run
// of `group_size` weights along K has one scale and, in u4, one zero point. B's bytes are three tables in a row:
//
//   levels       [N][K], with a byte's lowest bits first. s4 and s2 are in two's complement.
//   scales       [N][groups], in A's type
//   zero points  [N][groups], a byte each, from 0 to 15; only in u4
struct PackedWeights {
  // K and the group size are multiples of this, which is what one thread unpacks at a time.
  static constexpr i64 kRun = 32;

  WeightType type = WeightType::s4;
  i64 group_size = 128;

  i64 bits() const { return type == WeightType::s2 ? 2 : 4; }
  bool has_zero_points() const { return type == WeightType::u4; }
  i64 least_level() const { return has_zero_points() ? 0 : -(i64{1} << (bits() - 1)); }
  i64 most_level() const { return least_level() + (i64{1} << bits()) - 1; }

  // Where the tables start, in bytes.
  struct Layout {
    i64 groups;  // in each row; the last may be short
    i64 scales, zero_points, bytes;
  };
  Layout layout(i64 filters, i64 depth) const;
  std::string describe(i64 filters, i64 depth, DataType dtype) const;

  bool operator==(const PackedWeights&) const = default;
};

}  // namespace convtune
