#include <fmt/core.h>

#include "cli/commands.hpp"
#include "cli/json_output.hpp"
#include "cli/leaders.hpp"
#include "cli/table.hpp"
#include "cli/terminal.hpp"
#include "gpu/devices.hpp"

namespace convtune {
namespace {

Device chosen_gpu(const SpaceFlags& flags) {
  if (flags.device || (!flags.offline && !flags.target)) {
    const Gpus gpus = find_gpus();
    if (flags.device || !gpus.devices.empty()) return choose_gpu(gpus, flags.device);
  }
  return target_device(flags.target_or_default());
}

void print_candidates(const std::vector<Candidate>& candidates) {
  Table table({{"rank", Table::Kind::number}, {"family"}, {"abi"}, {"shared", Table::Kind::number}, {"params"}});
  i64 rank = 0;
  for (const Candidate& candidate : candidates) {
    table.add({std::to_string(rank++), candidate.family, abi_name(candidate.plain),
               std::to_string(candidate.shared_bytes), to_string(candidate.config)});
  }
  table.print();
}

void print_rejections(const std::vector<Rejection>& rejections) {
  if (rejections.empty()) return;
  Table table({{"rejected", Table::Kind::number}, {"family"}, {"reason"}});
  for (const Rejection& rejection : rejections)
    table.add({std::to_string(rejection.count), rejection.family, rejection.reason});
  fmt::print("\n");
  table.print();
}

}  // namespace

void SpaceCommand::run() const {
  const Problem stated = parse_problem(problem);
  const SpaceOptions options = space.space_options();
  const int arch = space.arch_number();
  const Device gpu = chosen_gpu(space);
  const Device device = arch == 0 ? gpu : as_older_arch(gpu, arch);
  require_fit(stated, device);
  const Space listed = list_space(stated, device, options);
  if (json) {
    print_json(listed.candidates);
  } else {
    print_candidates(listed.candidates);
    print_rejections(listed.rejections);
  }
  i64 rejected = 0;
  for (const Rejection& rejection : listed.rejections) rejected += rejection.count;
  print_notice(fmt::format("{} valid configurations on {}, in predicted order; {} rejected.", listed.candidates.size(),
                           device.name, rejected));
}

}  // namespace convtune
