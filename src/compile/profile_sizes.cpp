#include "compile/profile_sizes.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <random>

namespace convtune {
namespace {

// The most that the work grows from one profile to the next. Where few profiles suffice, they lie closer.
constexpr double kWidestGap = 4.5, kNarrowGap = 2.25;
constexpr size_t kFewProfiles = 5;
constexpr double kMostRounding = 0.1;  // of a size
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
  const i64 bits = range.least | range.typical | range.most;
  for (i64 unit = bits & -bits;; unit /= 2) {
    const i64 rounded = (value + unit / 2) / unit * unit;
    if (real(std::abs(rounded - value)) <= kMostRounding * real(value)) return rounded;
  }
}

double log_of(Size work, const SizeValues& values) { return std::log(real(substitute(work, values))); }

// Random sizes with about that much work. From a random point, all axes move by the same share of their ranges.
SizeValues random_sizes_with(const std::vector<SizeRange>& ranges, Size work, double wanted_log, std::mt19937& random) {
  constexpr int kHalvings = 12;
  std::vector<double> start(ranges.size());
  for (double& share : start) share = std::uniform_real_distribution<double>()(random);
  SizeValues values;
  double shift = 0;
  for (int halving = 1; halving <= kHalvings; ++halving) {
    for (size_t axis = 0; axis < ranges.size(); ++axis) {
      const SizeRange& range = ranges[axis];
      values[range.name] = nearest_admitted(range, between(range.least, range.most, start[axis] + shift));
    }
    shift += std::ldexp(log_of(work, values) < wanted_log ? 1.0 : -1.0, -halving);
  }
  return values;
}

std::vector<ProfileSizes> profiles_apart(double widest_gap, const std::vector<SizeRange>& ranges, Size work,
                                         NearEnds near_ends) {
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
    const double gap = std::abs(log_of(work, end) - log_of(work, typical));
    const int parts = std::min(static_cast<int>(std::ceil(gap / std::log(widest_gap))), kMostPartsOfAGap);
    if (gap <= std::log(kWidestGap) && near_ends == NearEnds::guessed)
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

}  // namespace

std::vector<ProfileSizes> profile_sizes(const std::vector<SizeRange>& ranges, Size work, NearEnds near_ends) {
  std::vector<ProfileSizes> close = profiles_apart(kNarrowGap, ranges, work, near_ends);
  return close.size() <= kFewProfiles ? close : profiles_apart(kWidestGap, ranges, work, near_ends);
}

std::vector<SizeValues> sizes_served(const std::vector<SizeRange>& ranges, Size work,
                                     const std::vector<ProfileSizes>& profiles, const SizeValues& own, int count) {
  const double middle = log_of(work, own);
  std::optional<double> low, high;
  for (const ProfileSizes& other : profiles) {
    const double border = (middle + log_of(work, other.values)) / 2;
    if (border < middle) low = std::max(low.value_or(border), border);
    if (border > middle) high = std::min(high.value_or(border), border);
  }
  const double from = low.value_or(middle), to = high.value_or(middle);
  std::vector<SizeValues> sizes = {own};
  std::mt19937 random(0);
  for (int index = 0; index < count; ++index) {
    SizeValues values = random_sizes_with(ranges, work, std::lerp(from, to, (index + 0.5) / count), random);
    const double reached = log_of(work, values);
    if (reached >= from && reached <= to && std::ranges::count(sizes, values) == 0) sizes.push_back(std::move(values));
  }
  return sizes;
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
