#include "export/kernel.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "export/names.hpp"
#include "problem/tensors.hpp"
#include "store/hints.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace convtune {

std::vector<const Program*> ExportedKernel::programs() const {
  std::vector<const Program*> all = {&program};
  for (const Bucket& bucket : buckets) all.push_back(&bucket.program);
  for (size_t index = 0; ranged && index < ranged->kernels.size(); ++index)
    all.push_back(&ranged->kernels[index].program);
  return all;
}

std::vector<i64> ExportedKernel::batches() const {
  std::vector<i64> batches(buckets.size());
  std::ranges::transform(buckets, batches.begin(), &Bucket::batch);
  return batches;
}

std::vector<std::string> ExportedKernel::nvcc_flags() const {
  // Not -arch=sm_90a, which also builds for plain compute_90 and fails on wgmma.
  const std::string arch = device.arch_name();
  return {"-std=c++17", fmt::format("-gencode=arch={},code={}", replace_all(arch, "sm_", "compute_"), arch)};
}

ExportedKernel load_kernel(const Database& database, const Subject& subject, const Trial& trial,
                           const std::string& name) {
  check_name(name);
  if (failed(trial)) {
    throw BadInput(fmt::format("trial {} ended in {}{}, so it cannot be exported. Choose another from `{}`.", trial.id,
                               to_string(trial.status),
                               trial.reason.empty() ? "" : fmt::format(" ({:.200})", trial.reason),
                               command_on(database.path(), "trials")));
  }
  ExportedKernel kernel{name, subject.problem, subject.device, trial, {}};
  if (std::optional<Program> kept = database.kept_program(trial.id)) {
    kernel.program = std::move(*kept);
  } else {
    kernel.program = render_again(subject.problem, subject.device, trial);
    if (const std::string hash = program_hash(kernel.program); hash != trial.program_hash) {
      if (database.was_ever_wrong(hash)) {
        throw BadInput(fmt::format(
            "the parameters of trial {} now render a program that gave a wrong result. Choose another from `{}`.",
            trial.id, command_on(database.path(), "trials")));
      }
      kernel.trial.status = Status::unmeasured;
      kernel.trial.latency_ms = kernel.trial.spread_ms = std::nullopt;
    }
  }
  // Such a kernel loads its weights without waiting for the previous one, which in the user's program may write them.
  if (std::ranges::any_of(tensors_of(kernel.problem), &TensorInfo::is_constant))
    kernel.program.plan.launches.front().dependent = false;
  return kernel;
}

}  // namespace convtune
