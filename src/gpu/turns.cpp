#include "gpu/turns.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <thread>

namespace convtune {
namespace {

constexpr int kTurnByte = 0;
// Held by the next in line, so that a process that has just had a turn cannot pass it.
constexpr int kNextByte = 1;
// Each process holds one seat for as long as it lives, and so can be counted.
constexpr int kFirstSeat = 2;
constexpr int kSeats = 64;
constexpr std::chrono::milliseconds kRetryAfter{1};

struct flock byte_lock(short type, int byte) {
  struct flock lock = {};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = byte;
  lock.l_len = 1;
  return lock;
}

// Without O_CREAT, which Linux refuses on another user's file in /tmp. A new file is open to all before it has its
// name.
FileDescriptor open_for_all_users(const std::filesystem::path& path) {
  constexpr int kFlags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  if (FileDescriptor file(open(path.c_str(), kFlags)); file.get() >= 0) return file;
  std::string draft = path.string() + ".XXXXXX";
  FileDescriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (file.get() < 0) return file;
  const bool is_first = fchmod(file.get(), 0666) == 0 && link(draft.c_str(), path.c_str()) == 0;
  unlink(draft.c_str());
  return is_first ? std::move(file) : FileDescriptor(open(path.c_str(), kFlags));
}

}  // namespace

// Not TMPDIR, which differs between users and jobs.
std::filesystem::path GpuTurns::file_of(const std::string& gpu_uuid) {
  return "/tmp/convtune-gpu-" + gpu_uuid + ".lock";
}

GpuTurns::GpuTurns(const std::filesystem::path& file, Seconds longest_wait)
    : file_(open_for_all_users(file)), longest_wait_(longest_wait) {
  for (int seat = kFirstSeat; seat < kFirstSeat + kSeats; ++seat) {
    if (try_lock(seat)) break;
  }
}

bool GpuTurns::try_lock(int byte) const {
  const struct flock lock = byte_lock(F_WRLCK, byte);
  return fcntl(file_.get(), F_SETLK, &lock) == 0 || (errno != EAGAIN && errno != EACCES);
}

void GpuTurns::unlock(int byte) const {
  const struct flock lock = byte_lock(F_UNLCK, byte);
  fcntl(file_.get(), F_SETLK, &lock);
}

bool GpuTurns::take(const std::function<void()>& before_waiting) {
  const auto try_turn = [&] { return try_lock(kNextByte) && try_lock(kTurnByte); };
  bool has_turn = try_turn();
  const bool waits = !has_turn && !out_of_turn_;
  if (waits) {
    before_waiting();
    for (const Clock::time_point began = Clock::now(); !has_turn && Clock::now() - began < longest_wait_;) {
      std::this_thread::sleep_for(kRetryAfter);
      has_turn = try_turn();
    }
  }
  unlock(kNextByte);
  out_of_turn_ = !has_turn;
  return waits;
}

void GpuTurns::end_turn() const { unlock(kTurnByte); }

bool GpuTurns::works() const {
  struct flock lock = byte_lock(F_WRLCK, kTurnByte);
  return fcntl(file_.get(), F_GETLK, &lock) == 0;
}

int GpuTurns::fellows() const {
  int count = 0;
  for (int seat = kFirstSeat; seat < kFirstSeat + kSeats && !out_of_turn_; ++seat) {
    struct flock lock = byte_lock(F_WRLCK, seat);
    if (fcntl(file_.get(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK) ++count;
  }
  return count;
}

}  // namespace convtune
