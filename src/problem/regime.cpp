#include "problem/regime.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "support/error.hpp"

namespace convtune {
namespace {

constexpr std::array<std::string_view, 2> kCacheNames = {"cold", "warm"};
constexpr std::array<std::string_view, 3> kDataNames = {"normal", "uniform", "ones"};

std::string_view name_of(CacheState cache) { return kCacheNames.at(static_cast<size_t>(cache)); }
std::string_view name_of(TimingData data) { return kDataNames.at(static_cast<size_t>(data)); }

template <class Enum, class Names>
Enum parse(const Names& names, std::string_view flag, std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  throw BadInput(fmt::format("{} '{}' is unknown. Choose one of: {}.", flag, name, fmt::join(names, ", ")));
}

}  // namespace

std::string to_string(const Regime& regime) {
  return fmt::format("{} L2, {} data", name_of(regime.cache), name_of(regime.data));
}

std::string regime_flags(const Regime& regime) {
  return (regime.cache == Regime().cache ? "" : fmt::format(" --cache {}", name_of(regime.cache))) +
         (regime.data == Regime().data ? "" : fmt::format(" --data {}", name_of(regime.data)));
}

Regime parse_regime(std::string_view text) {
  for (size_t cache = 0; cache < kCacheNames.size(); ++cache) {
    for (size_t data = 0; data < kDataNames.size(); ++data) {
      const Regime regime{static_cast<CacheState>(cache), static_cast<TimingData>(data)};
      if (to_string(regime) == text) return regime;
    }
  }
  throw BadInput(fmt::format("the database holds times of the unknown regime '{}'. Upgrade convtune.", text));
}

CacheState parse_cache_state(std::string_view name) { return parse<CacheState>(kCacheNames, "--cache", name); }
TimingData parse_timing_data(std::string_view name) { return parse<TimingData>(kDataNames, "--data", name); }

}  // namespace convtune
