#include "search/candidates.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "support/error.hpp"

namespace convtune {
namespace {

// Every family is named, since the largest count is often that of one that the user never had in mind.
std::string commonest_reasons(std::vector<Rejection> rejections) {
  std::stable_sort(rejections.begin(), rejections.end(),
                   [](const Rejection& a, const Rejection& b) { return a.count > b.count; });
  std::set<std::string> seen;
  std::map<std::string, std::vector<std::string>> families_by_reason;
  for (const Rejection& rejection : rejections) {
    if (seen.insert(rejection.family).second) families_by_reason[rejection.reason].push_back(rejection.family);
  }
  std::string text;
  for (const auto& [reason, families] : families_by_reason) {
    text += fmt::format("{}{}: {}", text.empty() ? "" : "; ", fmt::join(families, ", "), reason);
  }
  return text;
}

}  // namespace

std::vector<Candidate> list_candidates(const Problem& problem, const Device& device, const SpaceOptions& options) {
  Space space = list_space(problem, device, options);
  if (!space.candidates.empty()) return std::move(space.candidates);
  throw BadInput(
      fmt::format("no configuration fits {} on {} ({})\nWiden the search; `convtune space` gives every reason.",
                  to_flags(problem), device.name, commonest_reasons(std::move(space.rejections))));
}

void require_fit(const Problem& problem, const Device& device) {
  if (problem.tensor_bytes().most() <= device.memory_bytes) return;
  const auto gibibytes = [](i64 bytes) { return std::ldexp(static_cast<double>(bytes), -30); };
  throw BadInput(fmt::format("the tensors of {} take {:.1f} GiB, and {} has {:.1f} GiB; use a smaller batch or image",
                             to_flags(problem), gibibytes(problem.tensor_bytes().most()), device.name,
                             gibibytes(device.memory_bytes)));
}

}  // namespace convtune
