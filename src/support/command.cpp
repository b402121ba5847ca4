#include "support/command.hpp"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "support/process.hpp"

namespace convtune {
namespace {

// Unlike a pipe, it never fills, so nobody waits for anybody.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view text = "") : file_(memfd_create("program stream", MFD_CLOEXEC)) {
    require(pwrite(get(), text.data(), text.size(), 0) == static_cast<ssize_t>(text.size()));
  }

  int get() const { return file_.get(); }

  std::string text() const {
    std::string bytes(std::max<off_t>(lseek(get(), 0, SEEK_END), 0), '\0');
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t count = pread(get(), &bytes[done], bytes.size() - done, static_cast<off_t>(done));
      require(count > 0);
      done += count;
    }
    return bytes;
  }

 private:
  static void require(bool worked) {
    if (!worked) throw Error(fmt::format("cannot exchange data with a program: {}", std::strerror(errno)));
  }

  FileDescriptor file_;
};

}  // namespace

std::optional<ProgramResult> run_program(std::vector<std::string> arguments, std::string_view input) {
  std::vector<char*> argv(arguments.size() + 1, nullptr);
  std::transform(arguments.begin(), arguments.end(), argv.begin(), [](std::string& word) { return word.data(); });

  const MemoryFile in(input);
  const MemoryFile out;
  const MemoryFile err;
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, in.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, out.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, err.get(), STDERR_FILENO);
  pid_t id = 0;
  const int failure = posix_spawnp(&id, argv.front(), &files, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (failure == ENOENT) return std::nullopt;
  if (failure != 0) throw Error(fmt::format("cannot start {}: {}", arguments.front(), std::strerror(failure)));

  int status = 0;
  while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
  }
  return ProgramResult{WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), out.text(), err.text()};
}

}  // namespace convtune
