#pragma once

#include <deque>
#include <functional>
#include <list>
#include <queue>
#include <span>
#include <string>
#include <utility>

#include "emulator/machine/threads.hpp"

namespace convtune::emulator {

// One launch.
struct Grid {
  Dim3 blocks, threads;
  u32 cluster_blocks = 1;
  std::size_t shared_bytes = 0;
  bool dependent = false;  // a thread may touch `tensors` only once it has waited for the previous kernel
  bool backwards = false;  // the last blocks and threads go first
  std::span<const GuardedMemory* const> tensors;
  std::function<void()> kernel;
};

// Runs a cluster's threads as unfairly as a GPU may: the most urgent one that can run does so until it must wait. What
// is sent to an mbarrier arrives only when no thread can run and one waits for it.
class Cluster {
 public:
  Cluster(const Grid& grid, Dim3 first_block, std::deque<Fiber>& fibers);

  void run();

  // The rest is for the instructions, which act for the thread that is running.
  static Cluster& current();
  Thread& thread() const { return *running_; }
  // Whose shared memory an address lies in. It must not have exited.
  Block& owner_of(u32 address);
  Meeting& barrier() { return barrier_; }
  u32 living() const { return living_; }

  void wait(Waiters& waiters);
  void wake(Waiters& waiters);
  // Ends the round, if all have arrived.
  void conclude(Meeting& meeting, u32 living);
  void deliver_later(Block& block, const Mbarrier& barrier, std::function<void()> delivery);
  void note_previous_kernel_ended();

  // Empty outside a kernel.
  static std::string describe_running_thread();

 private:
  struct Delivery {
    const Block* block;
    const Mbarrier* barrier;
    std::function<void()> complete;
  };

  void take_turn(Thread& thread);
  void retire(Thread& thread);
  bool deliver_one();
  void forbid_tensors(bool forbidden);
  std::string describe_deadlock() const;

  const Grid& grid_;
  std::deque<Block> blocks_;
  std::deque<Thread> threads_;
  std::priority_queue<std::pair<u32, Thread*>> ready_;
  std::list<Delivery> deliveries_;
  Meeting barrier_;
  Thread* running_ = nullptr;
  u32 living_ = 0;
  bool tensors_forbidden_ = false;
};

inline Thread& this_thread() { return Cluster::current().thread(); }
inline SharedMemory& own_shared() { return this_thread().block.shared; }

void run_grid(const Grid& grid);

}  // namespace convtune::emulator
