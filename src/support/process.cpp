#include "support/process.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <limits>
#include <thread>
#include <utility>

#include "support/child.hpp"
#include "support/integers.hpp"
#include "support/text.hpp"

namespace convtune {
namespace {

constexpr int kWorkerSocket = STDIN_FILENO;
constexpr int kPollMilliseconds = 20;

Patience endless() { return {Seconds(std::numeric_limits<double>::infinity())}; }

struct Disconnected {
  bool timed_out = false;
};

// One message's passage over a socket: the number of parts, then each part behind its size.
class Transfer {
 public:
  Transfer(int socket, const Patience& patience) : socket_(socket), patience_(patience) {}

  void send(const Message& message) const {
    std::string bytes;
    const auto append_size = [&](std::uint64_t size) { bytes.append(reinterpret_cast<char*>(&size), sizeof size); };
    append_size(message.size());
    for (const std::string& part : message) {
      append_size(part.size());
      bytes += part;
    }
    for (size_t done = 0; done < bytes.size();) {
      done += progress(::send(socket_, &bytes[done], bytes.size() - done, MSG_DONTWAIT | MSG_NOSIGNAL), POLLOUT);
    }
  }

  Message receive() const {
    Message message(receive_size());
    for (std::string& part : message) {
      part.resize(receive_size());
      receive_bytes(part.data(), part.size());
    }
    return message;
  }

 private:
  std::uint64_t receive_size() const {
    std::uint64_t size = 0;
    receive_bytes(reinterpret_cast<char*>(&size), sizeof size);
    return size;
  }

  void receive_bytes(char* bytes, size_t size) const {
    for (size_t done = 0; done < size;) {
      done += progress(recv(socket_, bytes + done, size - done, MSG_DONTWAIT), POLLIN);
    }
  }

  // The bytes that a non-blocking call moved. If it moved none, this waits a little for the socket.
  size_t progress(ssize_t result, short event) const {
    if (result > 0) return static_cast<size_t>(result);
    if (result == 0 || (errno != EAGAIN && errno != EINTR)) throw Disconnected{};
    if (patience_.give_up()) throw Interrupted();
    if (Clock::now() - began_ > patience_.limit) throw Disconnected{.timed_out = true};
    pollfd wanted{.fd = socket_, .events = event, .revents = 0};
    poll(&wanted, 1, kPollMilliseconds);
    return 0;
  }

  int socket_;
  const Patience& patience_;
  Clock::time_point began_ = Clock::now();
};

pid_t spawn(const std::string& executable, std::vector<std::string> arguments, int socket, int output) {
  arguments.insert(arguments.begin(), "convtune");  // the name that ps and nvidia-smi show
  // Ctrl-C goes to the whole process group, and the parent alone decides what it ends. A worker that Ctrl-Z stopped
  // would overrun its time limit, and keep its turn at the GPU. Slurm sends SIGTERM to every process of a job, and it
  // must not count as a crash.
  const pid_t id = start_child(executable, arguments, {socket, output, output}, {SIGINT, SIGTSTP, SIGTERM});
  if (id < 0) throw Error(fmt::format("cannot start the worker {}: {}", executable, std::strerror(errno)));
  return id;
}

std::string last_line(int file) {
  std::array<char, 400> tail{};
  const off_t start = std::max<off_t>(0, lseek(file, 0, SEEK_END) - static_cast<off_t>(tail.size()));
  const ssize_t size = std::max<ssize_t>(0, pread(file, tail.data(), tail.size(), start));
  const std::vector<std::string> lines = words({tail.data(), static_cast<size_t>(size)}, "\n");
  return lines.empty() ? "" : std::string(trimmed(lines.back()));
}

}  // namespace

FileDescriptor::FileDescriptor(FileDescriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}

FileDescriptor& FileDescriptor::operator=(FileDescriptor&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

FileDescriptor::~FileDescriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

WorkerProcess::WorkerProcess(const std::string& executable, const std::vector<std::string>& arguments)
    : output_(memfd_create("worker output", MFD_CLOEXEC)) {
  std::array<int, 2> ends{};
  if (output_.get() < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error(fmt::format("cannot connect to a worker: {}; try fewer --jobs", std::strerror(errno)));
  }
  socket_ = FileDescriptor(ends[0]);
  const FileDescriptor far_end(ends[1]);
  id_ = spawn(executable, arguments, far_end.get(), output_.get());
}

WorkerProcess::~WorkerProcess() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  std::thread(reap, id_).detach();
}

void WorkerProcess::send(const Message& message, const Patience& patience) {
  try {
    Transfer(socket_.get(), patience).send(message);
  } catch (const Disconnected& cause) {
    report_loss(cause.timed_out, patience);
  }
}

Message WorkerProcess::receive(const Patience& patience) {
  try {
    return Transfer(socket_.get(), patience).receive();
  } catch (const Disconnected& cause) {
    report_loss(cause.timed_out, patience);
  }
}

int WorkerProcess::stop() {
  if (id_ == 0) return 0;
  kill(id_, SIGKILL);
  return reap(std::exchange(id_, 0));
}

void WorkerProcess::report_loss(bool timed_out, const Patience& patience) {
  const int status = stop();
  if (timed_out) throw WorkerLost(fmt::format("no answer within {:.3g} s", patience.limit.count()), true);
  const std::string how = WIFSIGNALED(status) ? fmt::format("died ({})", strsignal(WTERMSIG(status)))
                                              : fmt::format("exited with code {}", WEXITSTATUS(status));
  const std::string said = last_line(output_.get());
  throw WorkerLost(fmt::format("the worker {}{}{}", how, said.empty() ? "" : ": ", said), false);
}

void serve(const std::function<Message(const Message&)>& answer) {
  // Not PR_SET_PDEATHSIG, which fires when the parent's *thread* ends.
  std::thread([] {
    pollfd hang_up{.fd = kWorkerSocket, .events = POLLRDHUP, .revents = 0};
    while (poll(&hang_up, 1, -1) <= 0) {
    }
    _exit(0);
  }).detach();

  try {
    while (true) tell_parent(answer(Transfer(kWorkerSocket, endless()).receive()));
  } catch (const Disconnected&) {
    _exit(0);
  }
}

void tell_parent(const Message& message) { Transfer(kWorkerSocket, endless()).send(message); }

int usable_cores() {
  cpu_set_t allowed;
  i64 cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                  : i64{std::thread::hardware_concurrency()};
  i64 quota = 0;
  i64 period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, ceil_div(quota, period));
  }
  return static_cast<int>(std::max<i64>(cores, 1));
}

}  // namespace convtune
