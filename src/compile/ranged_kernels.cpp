#include "compile/ranged_kernels.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "compile/profile_sizes.hpp"
#include "compile/selection.hpp"
#include "problem/tensors.hpp"
#include "search/candidates.hpp"
#include "support/parallel.hpp"

namespace convtune {
namespace {

constexpr i64 kWidestAccessBytes = 16;

std::vector<ProfileSizes> profiles_of(const ProblemRange& range, const std::vector<SizeRange>& ranges) {
  return profile_sizes(ranges, range.at(formulas_of(ranges)).tensor_bytes());
}

ProgramCheck check_of(const ProblemRange& range, const std::vector<SizeValues>& all_sizes, const IndexedGpu& gpu) {
  return [&range, all_sizes, gpu](const Program& program, const Compilation& compilation) {
    for (const SizeValues& sizes : all_sizes) {
      std::string defect = check_at_sizes(first_use_check(range.at(sizes), gpu), sizes)(program, compilation);
      if (!defect.empty()) return defect;
    }
    return std::string();
  };
}

}  // namespace

std::optional<std::vector<SizeRange>> aligned_ranges(const ProblemRange& range) {
  std::vector<SizeRange> ranges = range.ranges();
  std::map<std::string, i64> multiples;
  for (const TensorInfo& tensor : tensors_of(range.at(formulas_of(ranges)))) {
    const i64 vector = kWidestAccessBytes / size_of(tensor.dtype);
    if (tensor.shape.empty() || tensor.shape.back().known_divisor() % vector == 0) continue;
    for (const std::string& name : names_in(tensor.shape.back())) multiples[name] = std::max(multiples[name], vector);
  }
  for (const auto& [name, multiple] : multiples) {
    SizeRange& narrowed = *std::ranges::find(ranges, name, &SizeRange::name);
    const Size remainder = size_in(narrowed) % multiple;
    narrowed = {name,
                round_up(narrowed.least, multiple),
                narrowed.most / multiple * multiple,
                round_up(narrowed.typical, multiple),
                {remainder}};
    if (narrowed.least > narrowed.most) return std::nullopt;
    narrowed.typical = std::min(narrowed.typical, narrowed.most);
  }
  return multiples.empty() ? std::nullopt : std::optional(ranges);
}

std::vector<Problem> problems_to_tune(const ProblemRange& range) {
  std::vector<Problem> problems;
  // A reduction over one element is a map, whose kernels are of no use to the range.
  const auto reduces = [](const Problem& problem) {
    return problem.as<LoopProblem>() != nullptr && problem.as<LoopProblem>()->reduces();
  };
  const bool range_reduces = reduces(range.at(formulas_of(range.ranges())));
  for (const auto& [values, is_tuned] : profiles_of(range, range.ranges())) {
    if (is_tuned && reduces(range.at(values)) == range_reduces) problems.push_back(range.at(values));
  }
  return problems;
}

void narrow_to_range(SpaceOptions& options, const ProblemRange& range, const Device& device) {
  const Problem problem = range.at(formulas_of(range.ranges()));
  std::set<std::string> families;
  for (const Problem& each : {problem, range.at(formulas_of(aligned_ranges(range).value_or(range.ranges())))}) {
    for (const Candidate& candidate : list_candidates(each, device, options)) families.insert(candidate.family);
  }
  options.families = {families.begin(), families.end()};
  if (problem.as<ProductProblem>() == nullptr) return;
  for (const char* copying : {"repack", "pad_channels", "merge_phases"}) options.pinned.set(copying, 0);
}

RangedKernels ranged_kernels(const ProblemRange& range, const Results& results, const Device& device,
                             std::optional<int> gpu) {
  RangedKernels found{range.at(formulas_of(range.ranges())), range.ranges(), {}, gpu.has_value()};
  for (const std::optional<std::vector<SizeRange>>& ranges : {aligned_ranges(range), std::optional(range.ranges())}) {
    if (!ranges) continue;
    for (const ProfileSizes& profile : profiles_of(range, *ranges))
      found.kernels.push_back({with_typical_values(*ranges, profile.values), range.at(profile.values).tensor_bytes()});
  }
  for_each_in_parallel(found.kernels.size(), [&](size_t index) {
    RangedKernels::Kernel& kernel = found.kernels[index];
    SizeValues own;
    for (const SizeRange& each : kernel.ranges) own[each.name] = each.typical;
    const ProgramCheck check =
        gpu ? check_of(range, {own, irregular_sizes(kernel.ranges)}, {*gpu, device}) : ProgramCheck();
    const Problem problem = range.at(formulas_of(kernel.ranges));
    Selected selected = problem.varies()
                            ? select_varying_kernel(&results, problem, kernel.ranges, range.at(own), device, check)
                            : select_kernel(&results, problem, device, check);
    kernel.params = selected.choice.params;
    kernel.program = std::move(selected.program);
  });
  return found;
}

}  // namespace convtune
