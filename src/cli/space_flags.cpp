#include "cli/space_flags.hpp"

#include <fmt/core.h>

#include "search/search.hpp"
#include "store/trial.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {

SpaceOptions SpaceFlags::space_options() const {
  SpaceOptions options{
      .families = families, .plain_only = plain, .dependent_launch = !no_dependent_launch, .pinned = {}};
  if (!config) return options;
  // Printed parameters include the family, and can be pasted back as they are.
  const Config pins = parse_config(*config);
  options.pinned = without_family(pins);
  if (pins.find(kFamilyParameter) != nullptr) {
    const std::vector<std::string> pinned_family = {pins.word(kFamilyParameter)};
    if (!families.empty() && families != pinned_family) {
      throw BadInput(
          fmt::format("--config has family={}, and --family says otherwise. Give one of them.", pinned_family[0]));
    }
    options.families = pinned_family;
  }
  return options;
}

int SpaceFlags::arch_number() const {
  if (!arch) return 0;
  std::string_view digits = *arch;
  if (digits.starts_with("sm_")) digits.remove_prefix(3);
  if (digits.ends_with('a')) digits.remove_suffix(1);
  const std::optional<i64> number = parse_integer(digits);
  if (!number || *number < 10 || *number > 999) {
    throw BadInput(fmt::format("--arch '{}' is not an architecture. Write it like sm_80.", *arch));
  }
  return static_cast<int>(*number);
}

std::string SpaceFlags::target_or_default() const { return target.value_or(SearchOptions().target); }

}  // namespace convtune
