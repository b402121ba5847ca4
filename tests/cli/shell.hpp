#pragma once

#include <fmt/core.h>
#include <sys/wait.h>

#include <cstdlib>
#include <string>

#include "support/files.hpp"
#include "support/scratch.hpp"

namespace convtune {

struct Outcome {
  int code = 0;
  std::string out;
  std::string err;
};

// Runs a shell command in the folder, and leaves nothing of its own there. The toolkit need not be on PATH.
inline Outcome run_shell(const ScratchFolder& folder, const std::string& command) {
  const ScratchFolder streams;
  const std::string line = fmt::format("PATH=$PATH:/usr/local/cuda/bin; cd '{0}' && ({2}) >'{1}/out' 2>'{1}/err'",
                                       folder.path().string(), streams.path().string(), command);
  const int status = std::system(line.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(streams / "out"), read_file(streams / "err")};
}

}  // namespace convtune
