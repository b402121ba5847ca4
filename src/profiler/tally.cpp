#include "profiler/tally.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "profiler/tensors.hpp"

namespace convtune {
namespace {

i64 index_of(std::uint64_t sample) { return static_cast<i64>(sample >> 16); }

double value_of(std::uint64_t sample) { return half_to_double(static_cast<std::uint16_t>(sample)); }

std::string describe_output(const Problem& problem, std::uint64_t got, std::uint64_t wanted) {
  const i64 pixel = index_of(got) / problem.filters;
  const i64 width = problem.width().output();
  return fmt::format("({},{},{},{}) got {:.5g}, wanted {:.5g}", pixel / problem.image_pixels(),
                     pixel % problem.image_pixels() / width, pixel % width, index_of(got) % problem.filters,
                     value_of(got), value_of(wanted));
}

}  // namespace

double half_to_double(std::uint16_t bits) {
  const int exponent = bits >> 10 & 0x1F;
  const int fraction = bits & 0x3FF;
  if (exponent == 0x1F && fraction != 0) return std::numeric_limits<double>::quiet_NaN();
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 0x400, exponent - 25);
  if (exponent == 0x1F) magnitude = std::numeric_limits<double>::infinity();
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

std::string describe_wrong_outputs(const Tally& tally, const Problem& problem, std::string_view when) {
  return fmt::format("wrong values {}: {} of {}, of which {} NaN or unwritten; first (n,y,x,f) {}; last {}", when,
                     tally.faults, problem.output_elements(), tally.nans,
                     describe_output(problem, ~tally.first_got, ~tally.first_wanted),
                     describe_output(problem, tally.last_got, tally.last_wanted));
}

std::string describe_changed_input(const Tally& tally, std::string_view name) {
  return fmt::format("changed the {}: {} values, from element {} to {}", name, tally.faults, index_of(~tally.first_got),
                     index_of(tally.last_got));
}

std::string describe_damaged_guards(const Tally& tally, std::string_view name, i64 buffer_bytes) {
  return fmt::format("wrote outside the {}: {} bytes, from offset {} to {} of a buffer of {} bytes", name, tally.faults,
                     index_of(~tally.first_got) - kGuardBytes, index_of(tally.last_got) - kGuardBytes, buffer_bytes);
}

}  // namespace convtune
