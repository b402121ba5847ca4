#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <string>

#include "support/process.hpp"

namespace convtune {

// Lets the processes that time kernels on one GPU take turns, whoever runs them. It locks bytes of an empty file, so
// a process that dies gives up all that it held. A process may have only one for each file.
// Where the file cannot be opened or locked, it is always this process's turn.
class GpuTurns {
 public:
  // So that a stopped process cannot hold up the others for ever.
  static constexpr Seconds kLongestWait{300};

  static std::filesystem::path file_of(const std::string& gpu_uuid);

  explicit GpuTurns(const std::filesystem::path& file, Seconds longest_wait = kLongestWait);

  // Waits for a turn, and calls `before_waiting` first if it must. Returns whether it did. After one wait has run
  // out, it goes ahead out of turn until a turn is free.
  bool take(const std::function<void()>& before_waiting);
  void end_turn() const;

  // False where the file cannot be opened or locked.
  bool works() const;
  // The other processes that take turns with this one; none while it is out of turn. Any thread may ask.
  int fellows() const;

 private:
  bool try_lock(int byte) const;
  void unlock(int byte) const;

  FileDescriptor file_;
  Seconds longest_wait_;
  std::atomic<bool> out_of_turn_ = false;
};

}  // namespace convtune
