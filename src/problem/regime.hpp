#pragma once

#include <string>
#include <string_view>

namespace convtune {

enum class TimingData { normal, uniform, ones };
enum class CacheState { cold, warm };

// How times are taken. Those of unlike regimes never compete.
struct Regime {
  CacheState cache = CacheState::cold;
  TimingData data = TimingData::normal;

  bool operator==(const Regime&) const = default;
};

// "cold L2, normal data". Databases hold this text, so it never changes.
std::string to_string(const Regime& regime);
// " --cache warm --data ones", less the defaults.
std::string regime_flags(const Regime& regime);

// These throw BadInput.
Regime parse_regime(std::string_view text);
CacheState parse_cache_state(std::string_view name);
TimingData parse_timing_data(std::string_view name);

}  // namespace convtune
