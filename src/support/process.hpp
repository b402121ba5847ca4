#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "support/error.hpp"

namespace convtune {

// What a parent and its worker say to each other. A part may hold any bytes.
using Message = std::vector<std::string>;

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// How long to wait for a worker.
struct Patience {
  Seconds limit;
  std::function<bool()> give_up = [] { return false; };  // asked many times a second
};

class Interrupted : public Error {
 public:
  Interrupted() : Error("interrupted", ExitCode::interrupted) {}
};

// The worker died, or was killed for taking too long. It has been reaped.
class WorkerLost : public Error {
 public:
  WorkerLost(const std::string& message, bool timed_out) : Error(message), timed_out_(timed_out) {}
  bool timed_out() const { return timed_out_; }

 private:
  bool timed_out_;
};

class FileDescriptor {
 public:
  explicit FileDescriptor(int descriptor = -1) : descriptor_(descriptor) {}
  FileDescriptor(FileDescriptor&& other) noexcept;
  FileDescriptor& operator=(FileDescriptor&& other) noexcept;
  ~FileDescriptor();

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

// A child process that answers messages with serve(). It is started by exec, because CUDA does not survive a fork.
// It never sees Ctrl-C, Ctrl-Z or SIGTERM, and what it prints is kept only to explain its death.
class WorkerProcess {
 public:
  WorkerProcess(const std::string& executable, const std::vector<std::string>& arguments);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();  // kills it without waiting: a GPU context takes tenths of a second to go

  // These throw WorkerLost or Interrupted, after which the worker is of no further use.
  void send(const Message& message, const Patience& patience);
  Message receive(const Patience& patience);

  // Kills it and waits until it has gone, with all that it held. Returns its wait status.
  int stop();

 private:
  [[noreturn]] void report_loss(bool timed_out, const Patience& patience);

  FileDescriptor socket_;
  FileDescriptor output_;
  pid_t id_ = 0;
};

// A worker's main loop. The process exits as soon as its parent has gone, even in the middle of an answer.
[[noreturn]] void serve(const std::function<Message(const Message&)>& answer);

// Lets `answer` send a message ahead of its reply.
void tell_parent(const Message& message);

// The cores that this process may use, by its affinity and its container's quota.
int usable_cores();

}  // namespace convtune
