// `export` from a database that NNI wrote.
#include <fmt/core.h>

#include <algorithm>

#include "cli/exporting.hpp"
#include "cli/nni_commands.hpp"
#include "cli/terminal.hpp"
#include "export/names.hpp"
#include "export/outputs.hpp"
#include "search/old_leaders.hpp"
#include "store/hints.hpp"

namespace convtune {
namespace {

Problem stated_problem(const Selection& selection) {
  const std::vector<Layer> layers = stated_layers(selection);
  if (layers.size() == 1) return layers.front().problem.product();
  throw BadInput(fmt::format("NNI does not record which problem '{}' was for. State one, as with --shape or --gemm.",
                             selection.database));
}

Device device_to_render_for(const Selection& selection) {
  if (selection.target) return target_device(*selection.target);
  const std::vector<Device> gpus = gpus_here();
  return gpus.empty() ? target_device(kDefaultTarget) : gpus.front();
}

NniTrial chosen_nni_trial(const ExportCommand& command, const NniExperiment& experiment) {
  if (!command.trial) return best_nni_trial(experiment, command.selection);
  const auto named = std::ranges::find(experiment.trials, *command.trial, &NniTrial::job);
  if (named != experiment.trials.end() && named->metric) return *named;
  throw BadInput(fmt::format("'{}' has no trial {} that succeeded with a metric. `{}` lists them.",
                             command.selection.database, *command.trial,
                             command_on(command.selection.database, "trials")));
}

ExportedKernel render_nni_trial(const ExportCommand& command, const NniTrial& old) {
  ExportedKernel kernel;
  kernel.problem = stated_problem(command.selection);
  kernel.name = command.name.value_or(default_name(kernel.problem, ""));
  kernel.device = device_to_render_for(command.selection);
  kernel.nni = {old.job, old.metric.value()};
  SpaceOptions options;
  if (!command.filter.family.empty()) options.families = {command.filter.family};
  Candidate candidate;
  try {
    candidate = simplest_candidate(old.config(), kernel.problem, kernel.device, options);
  } catch (const BadInput& error) {
    const std::string_view cause = error.what();
    throw BadInput(printable(fmt::format("trial {} gives no kernel: {}", old.job, cause.substr(0, cause.find('\n')))) +
                   "\nChoose another with --trial, or another GPU with --target.");
  }
  kernel.program = render_program(kernel.problem, kernel.device, candidate);
  kernel.trial.family = candidate.family;
  kernel.trial.config = candidate.config;
  kernel.trial.plain = candidate.plain;
  return kernel;
}

}  // namespace

std::vector<std::filesystem::path> export_nni_trial(const ExportCommand& command, const NniExperiment& experiment) {
  if (command.all || !command.selection.batches.empty()) {
    throw BadInput(fmt::format("NNI wrote '{}', for one problem and batch. Leave out --all and --batches.",
                               command.selection.database));
  }
  refuse_nni_filter({.family = "", .regime = command.filter.regime}, command.selection);
  const Format& format = find_format(command.format);
  const bool plain_only = filter_for(command, format).plain_only;
  const NniTrial old = chosen_nni_trial(command, experiment);
  const ExportedKernel kernel = render_nni_trial(command, old);
  const bool is_portable = kernel.program.plan.most_shared_bytes() <= Device::kPortableSharedBytes;
  if ((plain_only && !kernel.trial.plain) || (format.portable_only && !is_portable)) {
    throw BadInput(printable(
        fmt::format("trial {} is not a plain kernel{} on {}. Export it with {}--format cuda, or choose a --trial.",
                    old.job, format.portable_only ? " within 48 KiB of shared memory" : "", kernel.device.name,
                    format.portable_only ? "" : "--extended or ")));
  }

  const std::vector<OutputFile> files = format.render(kernel, command.output.value_or(format.default_file(kernel)));
  outputs_for(command.selection, command.output).write(files);
  const std::vector<std::filesystem::path> written = paths_of(files);
  print_notice(printable(fmt::format(
      "Wrote {}: {}, with the configuration of NNI's trial {}, for {}, unmeasured and unverified. NNI's {} was another "
      "kernel's; `search --from` measures this one.",
      written.front().string(), kernel.name, old.job, kernel.device.name, kernel.nni->metric)));
  return written;
}

}  // namespace convtune
