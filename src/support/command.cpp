#include "support/command.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "support/child.hpp"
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

std::optional<ProgramResult> run_program(const std::vector<std::string>& arguments, std::string_view input) {
  const MemoryFile in(input);
  const MemoryFile out;
  const MemoryFile err;
  const pid_t id = start_child(arguments.front(), arguments, {in.get(), out.get(), err.get()});
  if (id < 0 && errno == ENOENT) return std::nullopt;
  if (id < 0) throw Error(fmt::format("cannot start {}: {}", arguments.front(), std::strerror(errno)));
  const int status = reap(id);
  return ProgramResult{WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), out.text(), err.text()};
}

}  // namespace convtune
