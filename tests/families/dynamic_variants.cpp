#include <algorithm>
#include <map>

#include "families/specimen.hpp"
#include "space/recipe.hpp"
#include "support/error.hpp"

namespace convtune {
namespace {

bool can_be_lowered(const Specimen& specimen) {
  try {
    lower(specimen.problem, specimen.device, specimen.candidate);
    return true;
  } catch (const BadInput&) {
    return false;
  }
}

}  // namespace

Specimens made_dynamic(const Specimens& specimens) {
  Specimens dynamic;
  for (Specimen specimen : specimens) {
    if (Size& batch = specimen.problem.product().batch; batch < 3) batch += 4;
    specimen.candidate.config.set(kDynamicParameter, 1);
    specimen.candidate.plain = false;
    if (can_be_lowered(specimen)) dynamic.push_back(specimen);
  }
  return dynamic;
}

Specimens dynamic_configurations(const Device& device) {
  constexpr int kShowings = 6;
  Specimens specimens = made_dynamic(tiny_variants(device));
  std::map<std::string, std::map<std::string, int>> shown;
  for (const Specimen& specimen : made_dynamic(random_configurations(device))) {
    std::map<std::string, int>& counts = shown[specimen.candidate.family];
    const Traits traits = specimen.traits();
    const auto is_rare = [&](const std::string& trait) { return counts[trait] < kShowings; };
    if (std::none_of(traits.begin(), traits.end(), is_rare)) continue;
    for (const std::string& trait : traits) ++counts[trait];
    specimens.push_back(specimen);
  }
  return specimens;
}

}  // namespace convtune
