#include "problem/weight_packing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "ir/values.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

struct GroupScale {
  double scale = 0;
  i64 zero_point = 0;

  i64 level_of(double value, const PackedWeights& packed) const {
    const i64 steps = scale == 0 ? 0 : truncate_to_integer(std::clamp(std::nearbyint(value / scale), -16.0, 16.0));
    return std::clamp(steps + zero_point, packed.least_level(), packed.most_level());
  }

  double squared_error(const std::vector<double>& values, const PackedWeights& packed) const {
    double total = 0;
    for (const double value : values) {
      const double error = static_cast<double>(level_of(value, packed) - zero_point) * scale - value;
      total += error * error;
    }
    return total;
  }
};

GroupScale best_scale(const std::vector<double>& values, const PackedWeights& packed, DataType dtype) {
  const double low = std::min(std::ranges::min(values), 0.0);
  const double high = std::max(std::ranges::max(values), 0.0);
  // With a zero point, the range spans some number of steps. Without, the extreme lies that many from zero.
  const double span = packed.has_zero_points() ? high - low : high > -low ? high : low;
  GroupScale best;
  double least_error = best.squared_error(values, packed);
  for (i64 steps = packed.least_level(); steps <= packed.most_level(); ++steps) {
    if (steps == 0) continue;
    GroupScale tried{decode(dtype, encode(dtype, span / static_cast<double>(steps)))};
    if (packed.has_zero_points()) tried.zero_point = tried.level_of(-low, packed);
    if (const double error = tried.squared_error(values, packed); error < least_error) {
      best = tried;
      least_error = error;
    }
  }
  return best;
}

}  // namespace

PackedMatrix packed_matrix(const ProductProblem& problem, const HostTensor& matrix) {
  const PackedWeights& packed = problem.packed.value();
  const i64 depth = problem.channels;
  const PackedWeights::Layout layout = packed.layout(problem.filters, depth);
  std::string bytes(layout.bytes, '\0');
  double squared_error = 0;
  double squared_size = 0;
  std::vector<double> values;
  for (i64 group = 0; group < problem.filters * layout.groups; ++group) {
    const i64 n = group / layout.groups;
    const i64 first = group % layout.groups * packed.group_size;
    values.clear();
    for (i64 k = first; k < std::min(first + packed.group_size, depth); ++k) {
      const double value =
          values.emplace_back(real_at(matrix, problem.trans_b ? n * depth + k : k * i64{problem.filters} + n));
      if (!std::isfinite(value)) throw BadInput(fmt::format("the weight {} cannot be packed", value));
      squared_size += value * value;
    }
    const GroupScale chosen = best_scale(values, packed, problem.dtype);
    squared_error += chosen.squared_error(values, packed);
    const std::uint32_t scale_bits = encode(problem.dtype, chosen.scale);
    std::memcpy(&bytes[layout.scales + 2 * group], &scale_bits, 2);
    if (packed.has_zero_points()) bytes[layout.zero_points + group] = static_cast<char>(chosen.zero_point);
    for (i64 i = 0; i < std::ssize(values); ++i) {
      const i64 bit = (n * depth + first + i) * packed.bits();
      const i64 field = chosen.level_of(values[i], packed) & ((1 << packed.bits()) - 1);
      bytes[bit / 8] = static_cast<char>(bytes[bit / 8] | field << bit % 8);
    }
  }
  return {{{layout.bytes}, DataType::u8, std::move(bytes)},
          squared_error == 0 ? 0 : std::sqrt(squared_error / squared_size)};
}

}  // namespace convtune
