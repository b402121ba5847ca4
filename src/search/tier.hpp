#pragma once

#include <array>

#include "space/device.hpp"

namespace convtune {

// A search looks for a winner in each of these, since not every export format can take the fastest kernel.
// Each tier holds the ones after it.
enum class Tier {
  any,
  plain,
  portable,  // plain, within the static shared memory that every architecture allows
};

inline constexpr std::array<Tier, 3> kTiers = {Tier::any, Tier::plain, Tier::portable};

// Of a Candidate or a Trial.
template <typename Kernel>
Tier narrowest_tier(const Kernel& kernel) {
  if (!kernel.plain) return Tier::any;
  return kernel.shared_bytes <= Device::kPortableSharedBytes ? Tier::portable : Tier::plain;
}

template <typename Kernel>
bool in_tier(const Kernel& kernel, Tier tier) {
  return narrowest_tier(kernel) >= tier;
}

}  // namespace convtune
