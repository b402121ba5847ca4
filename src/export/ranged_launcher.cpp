#include "export/ranged_launcher.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "export/cuda.hpp"
#include "export/fill.hpp"
#include "export/launch_code.hpp"
#include "export/launcher.hpp"
#include "export/signature.hpp"
#include "problem/tensors.hpp"

namespace convtune {
namespace {

std::string ranged_prefix(const ExportedKernel& kernel, size_t index) {
  return fmt::format("{}_ranged{}", kernel_prefix(kernel.name), index);
}

// Whether `sizes` are among those that the ranges admit, as C++.
std::string admission(const std::vector<SizeRange>& ranges, const std::vector<std::string>& names) {
  std::vector<std::string> tests;
  for (size_t index = 0; index < ranges.size(); ++index) {
    tests.push_back(
        fmt::format("sizes[{0}] >= {1} && sizes[{0}] <= {2}", index, ranges[index].least, ranges[index].most));
    for (const Size condition : ranges[index].conditions) tests.push_back(size_formula(condition, names) + " == 0");
  }
  return fmt::to_string(fmt::join(tests, " && "));
}

}  // namespace

std::string ranged_comment(const ExportedKernel& kernel) {
  if (!kernel.ranged) return "";
  std::string text;
  for (const RangedKernels::Kernel& each : kernel.ranged->kernels) {
    std::vector<std::string> sizes;
    for (const SizeRange& range : each.ranges)
      sizes.push_back(fmt::format("{}={}{}", range.name, range.typical, range.conditions.empty() ? "" : " (aligned)"));
    text += comment_line(fmt::format("Ranged kernel near {}: {}", fmt::join(sizes, ", "), each.params));
  }
  return text + comment_line(kernel.ranged->verified ? "The ranged kernels were checked against the reference"
                                                     : "THE RANGED KERNELS ARE UNVERIFIED: their GPU was not at hand");
}

std::string ranged_code(const ExportedKernel& kernel) {
  std::string code;
  for (size_t index = 0; kernel.ranged && index < kernel.ranged->kernels.size(); ++index)
    code += "\n" + renamed(kernel.ranged->kernels[index].program.source, ranged_prefix(kernel, index));
  return code;
}

std::string ranged_launcher(const ExportedKernel& kernel) {
  if (!kernel.ranged) return "";
  const auto& [problem, ranges, kernels, verified] = *kernel.ranged;
  std::vector<std::string> names(ranges.size());
  std::ranges::transform(ranges, names.begin(), &SizeRange::name);
  std::map<std::string, std::string> values;
  std::set<Buffer> buffers;
  for (size_t index = 0; index < kernels.size(); ++index) {
    const LaunchPlan& plan = kernels[index].program.plan;
    const bool admits_all =
        std::ranges::all_of(kernels[index].ranges, [](const SizeRange& range) { return range.conditions.empty(); });
    values["FUNCTIONS"] += run_function(plan, ranged_prefix(kernel, index), names);
    values["CHOICES"] +=
        fmt::format("      {{{}, {}, {}.0, {}, run_{}}},\n", admission(kernels[index].ranges, names), !admits_all,
                    kernels[index].tensor_bytes, plan.batch, ranged_prefix(kernel, index));
    buffers.merge(buffers_used(plan));
  }
  std::vector<SizeRange> from_zero = ranges;
  for (SizeRange& range : from_zero) range.least = 0;
  const Signature signature(problem);
  values.insert({{"NAME", kernel.name},
                 {"MEMBERS", signature.members()},
                 {"PARAMETERS", signature.parameters()},
                 {"ARGUMENTS", signature.arguments()},
                 {"SIZE_FUNCTIONS", fill_template("sizes.h.in", {})},
                 {"COUNT", std::to_string(ranges.size())},
                 {"IS_BOUNDED", admission(from_zero, names)},
                 {"OUTPUTS", size_formula(elements_of(tensors_of(problem).back().shape), names)},
                 {"BYTES", size_formula(problem.tensor_bytes(), names)},
                 {"CHECKS", pointer_checks(signature, buffers)}});
  return fill_template("ranged.cu.in", values);
}

std::string ranged_declaration(const ExportedKernel& kernel) {
  if (!kernel.ranged) return "";
  std::string sizes;
  for (const SizeRange& range : kernel.ranged->ranges) {
    sizes += fmt::format(" *   sizes[{}]   {}, from {} to {}\n", &range - kernel.ranged->ranges.data(), range.name,
                         range.least, range.most);
  }
  return fill_template("ranged.h.in", {{"NAME", kernel.name},
                                       {"SIZES", sizes},
                                       {"TENSORS", tensor_table(kernel.ranged->problem)},
                                       {"PARAMETERS", Signature(kernel.problem).parameters()}});
}

i64 ranged_workspace_bytes(const ExportedKernel& kernel) {
  if (!kernel.ranged) return 0;
  i64 most = 0;
  for (const RangedKernels::Kernel& each : kernel.ranged->kernels) {
    const LaunchPlan& plan = each.program.plan;
    most = std::max(most, most_of(plan.workspace_bytes.with(kBatchName, plan.batch), each.ranges));
  }
  return most;
}

}  // namespace convtune
