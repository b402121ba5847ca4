#include "compile/profile_sizes.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

namespace convtune {
namespace {

// The most that the work grows from one profile to the next.
constexpr double kWidestGap = 4;
constexpr int kMostPartsOfAGap = 4;

i64 nearest_admitted(const SizeRange& range, i64 wanted) {
  wanted = std::clamp(wanted, range.least, range.most);
  for (i64 distance = 0;; ++distance) {
    for (const i64 value : {wanted + distance, wanted - distance}) {
      if (range.admits(value)) return value;
    }
  }
}

// `share` of the way from one to the other, on a logarithmic scale.
i64 between(i64 from, i64 to, double share) {
  return std::llround(real(from) * std::pow(real(to) / real(from), share));
}

// Users who state only multiples of 32 will mostly run those, and such sizes allow wider loads and fuller tiles.
i64 as_round_as(const SizeRange& range, i64 value) {
  const i64 bits = range.least | range.typical | range.most, unit = bits & -bits;
  return (value + unit / 2) / unit * unit;
}

}  // namespace

std::vector<ProfileSizes> profile_sizes(const std::vector<SizeRange>& ranges, Size work, NearEnds near_ends) {
  std::vector<ProfileSizes> profiles;
  const auto add = [&](bool is_tuned, const auto& value_of) {
    SizeValues values;
    for (const SizeRange& range : ranges) values[range.name] = std::invoke(value_of, range);
    if (std::ranges::count(profiles, values, &ProfileSizes::values) == 0) profiles.push_back({values, is_tuned});
    return values;
  };
  const SizeValues typical = add(true, &SizeRange::typical);
  for (const SizeValues& end : {add(true, &SizeRange::least), add(true, &SizeRange::most)}) {
    if (end == typical) continue;
    const double gap = std::abs(std::log(real(substitute(work, end)) / real(substitute(work, typical))));
    const int parts = std::min(static_cast<int>(std::ceil(gap / std::log(kWidestGap + 0.5))), kMostPartsOfAGap);
    if (parts <= 1 && near_ends == NearEnds::guessed)
      std::ranges::find(profiles, end, &ProfileSizes::values)->is_tuned = false;
    for (int part = 1; part < parts; ++part) {
      add(false, [&](const SizeRange& range) {
        return nearest_admitted(range,
                                as_round_as(range, between(range.typical, end.at(range.name), real(part) / parts)));
      });
    }
  }
  std::ranges::stable_partition(profiles, &ProfileSizes::is_tuned);
  return profiles;
}

SizeValues irregular_sizes(const std::vector<SizeRange>& ranges) {
  SizeValues values;
  for (const SizeRange& range : ranges) {
    const i64 odd = (between(range.least, range.most, 0.4) | 1) + 2 * std::ssize(values);
    values[range.name] = nearest_admitted(range, odd);
  }
  return values;
}

}  // namespace convtune
