#pragma once

#include <array>
#include <functional>

#include "emulator/machine/instruction.hpp"
#include "emulator/machine/threads.hpp"

namespace convtune::emulator {

using Lanes = std::array<const Instruction*, kLanes>;

// Waits until all 32 lanes of the warp are at this instruction. The last to come runs `work` for them all.
void as_a_warp(const Instruction& instruction, void (*work)(const Lanes&));

template <void (*kWork)(const Lanes&)>
void warp_twin(const Instruction& instruction) {
  as_a_warp(instruction, kWork);
}

// Runs `landing` as late as possible, and then counts its bytes on an mbarrier anywhere in the cluster.
void complete_bytes_later(u32 barrier, int bytes, std::function<void()> landing);
// The same, but it counts as an arrival.
void arrive_later(u32 barrier, std::function<void()> landing);

}  // namespace convtune::emulator
