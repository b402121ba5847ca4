#pragma once

#include <cstdint>

namespace convtune {

using i64 = std::int64_t;

constexpr i64 ceil_div(i64 value, i64 divisor) { return value / divisor + (value % divisor > 0 ? 1 : 0); }
// For a positive divisor, these round down, also below zero.
constexpr i64 floor_div(i64 value, i64 divisor) { return value / divisor - (value % divisor < 0 ? 1 : 0); }
constexpr i64 floor_mod(i64 value, i64 divisor) { return value % divisor + (value % divisor < 0 ? divisor : 0); }
constexpr i64 round_up(i64 value, i64 multiple) { return ceil_div(value, multiple) * multiple; }

// These wrap around.
constexpr i64 wrapping_add(i64 a, i64 b) {
  return static_cast<i64>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
}
constexpr i64 wrapping_sub(i64 a, i64 b) {
  return static_cast<i64>(static_cast<std::uint64_t>(a) - static_cast<std::uint64_t>(b));
}
constexpr i64 wrapping_mul(i64 a, i64 b) {
  return static_cast<i64>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
}

}  // namespace convtune
