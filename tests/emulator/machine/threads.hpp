#pragma once

#include <array>
#include <map>
#include <vector>

#include "emulator/machine/backlog.hpp"
#include "emulator/machine/fiber.hpp"
#include "emulator/machine/interface.hpp"
#include "emulator/machine/memory.hpp"

// The state of a running cluster.
namespace convtune::emulator {

inline constexpr u32 kLanes = 32;

class Instruction;
struct Thread;

using Waiters = std::vector<Thread*>;

// Where threads meet: a warp's instruction, a named barrier, or the cluster's.
struct Meeting {
  u32 arrived = 0;
  u32 expected = 0;  // 0 for all who have not exited
  u64 round = 0;
  Waiters waiters{};
};

struct Mbarrier {
  int arrivals = 0;  // in each phase
  int pending_arrivals = 0;
  int pending_bytes = 0;
  u32 parity = 0;  // of the phase in progress
  Waiters waiters{};
};

struct Warp {
  u32 living = 0;
  Meeting meeting{};
  std::array<const Instruction*, kLanes> lanes{};
  Backlog products{};
};

struct Block {
  Dim3 index;
  SharedMemory shared;
  u32 living = 0;
  std::vector<Warp> warps{};
  std::array<Meeting, 16> barriers{};
  std::map<u32, Mbarrier> mbarriers{};  // by address
};

struct Thread {
  Block& block;
  Warp& warp;
  Fiber& fiber;
  u32 number;  // in its block
  u32 urgency;
  bool has_exited = false;
  bool awaits_previous_kernel = false;
  const char* statement = "";  // the asm that it last began
  u64 cluster_round = 0;       // in which it last arrived
  Backlog copies{}, stores{};

  u32 lane() const { return number % kLanes; }
};

}  // namespace convtune::emulator
