#include "cli/leaders.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cli/table.hpp"
#include "cli/terminal.hpp"
#include "support/text.hpp"

namespace convtune {

void print_leaders(const std::vector<Result>& results) {
  if (results.empty()) return;
  const Subject& first = results.front().subject;
  const bool one_gpu = std::all_of(results.begin(), results.end(), [&](const Result& result) {
    return result.subject.device.name == first.device.name;
  });
  const bool one_problem = std::all_of(results.begin(), results.end(), [&](const Result& result) {
    return result.subject.problem == first.problem && result.subject.layers == first.layers;
  });
  if (one_problem) fmt::print("Problem: {}\n", describe(first.problem, layer_names(first)));
  if (one_gpu) fmt::print("GPU: {}\n", printable(first.device.name));

  constexpr auto kNumber = Table::Kind::number;
  Table table({{"layer"},
               {"problem"},
               {"GPU"},
               {"regime"},
               {"trial", kNumber},
               {"us", kNumber},
               {"TFLOP/s", kNumber},
               {"GB/s", kNumber},
               {"roofline", kNumber},
               {"family"},
               {"abi"},
               {"params"}});
  for (const auto& [subject, trial] : results) {
    const std::optional<double> ms = trial.latency_ms;
    const Problem& problem = subject.problem;
    table.add({one_problem ? "" : layer_names(subject), one_problem ? "" : problem_cell(problem),
               one_gpu ? "" : subject.device.name, regime_cell(trial), std::to_string(trial.id),
               ms ? microseconds(ms) : "unmeasured", ms ? fmt::format("{:.1f}", problem.flops() / *ms / 1e9) : "",
               ms ? fmt::format("{:.0f}", problem.least_traffic_bytes() / *ms / 1e6) : "",
               ms ? percent(roofline_us(problem, subject.device) / (*ms * 1e3)) : "", trial.family,
               abi_name(trial.plain), to_string(trial.config)});
  }
  table.print();
}

std::string problem_cell(const Problem& problem) { return replace_all(to_flags(problem), "--shape ", ""); }

}  // namespace convtune
