#pragma once

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <functional>
#include <optional>
#include <stdexcept>
#include <utility>

#include "support/process.hpp"

namespace convtune {

// Runs a function in a copy of this process, where it can report numbers. The copy then waits to be killed.
class Forked {
 public:
  using Report = std::function<void(long)>;

  explicit Forked(const std::function<void(const Report&)>& work) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) throw std::runtime_error("no socket");
    socket_ = FileDescriptor(ends[0]);
    const FileDescriptor far_end(ends[1]);
    id_ = fork();
    if (id_ < 0) throw std::runtime_error("cannot fork");
    if (id_ == 0) live(work, far_end.get());
  }
  Forked(const Forked&) = delete;
  Forked& operator=(const Forked&) = delete;
  ~Forked() { kill(); }

  // Waits for the next report. Nothing if the process has gone.
  std::optional<long> next() const {
    long number = 0;
    return recv(socket_.get(), &number, sizeof number, 0) > 0 ? std::optional(number) : std::nullopt;
  }

  void kill() {
    if (id_ == 0) return;
    ::kill(id_, SIGKILL);
    waitpid(std::exchange(id_, 0), nullptr, 0);
  }

 private:
  [[noreturn]] void live(const std::function<void(const Report&)>& work, int socket) noexcept {
    socket_ = FileDescriptor();
    work([&](long number) { send(socket, &number, sizeof number, 0); });
    char hang_up = 0;
    recv(socket, &hang_up, 1, 0);
    _exit(0);
  }

  FileDescriptor socket_;
  pid_t id_ = 0;
};

}  // namespace convtune
