#include "cli/problem_ranges.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/terminal.hpp"
#include "compile/ranged_kernels.hpp"
#include "support/text.hpp"

namespace convtune {

std::optional<ProblemRange> stated_range(const Selection& selection) {
  if (!selection.min_shapes && !selection.max_shapes) return std::nullopt;
  if (selection.workload || shape_flags_in(selection.problem).empty()) {
    throw BadInput(
        "--min-shapes and --max-shapes need one problem, stated by its flags, such as --shape. A layer's name or a "
        "trial is not enough. For a model, use `convtune compile`.");
  }
  const auto end = [](const std::optional<std::string>& text) {
    return text ? parse_input_shapes(*text) : InputShapes();
  };
  ProblemRange range(parse_problem(selection.problem), end(selection.min_shapes), end(selection.max_shapes));
  const Problem problem = range.at(formulas_of(range.ranges()));
  if (lowercase(trimmed(selection.problem.pads.value_or(""))) == "same" &&
      std::ranges::any_of(problem.product().axes,
                          [](const Axis& axis) { return axis.size.varies() && axis.stride > 1; })) {
    throw BadInput("with a stride, --pads same depends on the size. Give the padding in numbers.");
  }
  return range;
}

RangedKernels ranged_kernels_to_export(const ProblemRange& range, const Selection& selection, const Device& device) {
  const Results results(selection.database);
  for (const Problem& problem : problems_to_tune(range)) {
    if (!results.winners(problem, device).empty()) continue;
    print_notice(
        fmt::format("{} is not tuned, so its kernel is a guess. `search` takes the same ranges.", to_flags(problem)));
  }
  const std::vector<Device> here = gpus_here();
  const auto found = std::ranges::find(here, device.name, &Device::name);
  if (found == here.end())
    print_notice(printable(fmt::format("The ranged kernels are unverified, as there is no {} here.", device.name)));
  return ranged_kernels(range, results, device,
                        found == here.end() ? std::nullopt : std::optional<int>(found - here.begin()));
}

}  // namespace convtune
