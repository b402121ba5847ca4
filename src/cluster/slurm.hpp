#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace convtune {

// Slurm's client programs, which are run from PATH with no shell.

using Arguments = std::vector<std::string>;

// Throws BadInput for a word that is no option, and for an option that would defeat `submit`.
void check_sbatch_options(const Arguments& options);

// Without the options that ask for GPUs or for whole nodes.
Arguments without_gpus(const Arguments& options);

struct SbatchReply {
  std::string number;
  std::string warning;  // what else sbatch said
};

// Runs an sbatch command that has --parsable. Throws BadInput if sbatch refuses.
SbatchReply submit_job(const Arguments& command);

// Whether that worked.
bool cancel_job(const std::string& job);

// This user's waiting or running jobs whose scripts are in the folder. An array counts as one.
std::vector<std::string> jobs_with_scripts_in(const std::filesystem::path& folder);

}  // namespace convtune
