#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace convtune::emulator {

using u32 = std::uint32_t;
using u64 = unsigned long long;

// Says what is wrong, in which thread and where in the kernel, and ends the process.
[[noreturn]] void fault(const std::string& message);

inline void require(bool holds, const char* otherwise) {
  if (!holds) fault(otherwise);
}

inline void require_aligned(u64 address, u64 bytes) {
  if (address % bytes != 0) fault(fmt::format("misaligned address: {:#x} is no multiple of {}", address, bytes));
}

}  // namespace convtune::emulator
