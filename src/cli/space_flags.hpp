#pragma once

#include <optional>
#include <string>
#include <vector>

#include "space/space.hpp"

namespace convtune {

// The flags that `search` and `space` share: which configurations, and for which GPU.
struct SpaceFlags {
  std::vector<std::string> families;
  std::optional<std::string> config;
  std::optional<std::string> space_file;
  bool plain = false;
  bool no_dependent_launch = false;
  std::optional<int> device;  // of `space`; a search has SearchOptions::gpus
  bool offline = false;
  std::optional<std::string> target;
  std::optional<std::string> arch;

  // These throw BadInput.
  SpaceOptions space_options() const;
  int arch_number() const;  // 80 for sm_80; 0 if none is given

  std::string target_or_default() const;
};

}  // namespace convtune
