#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

#include "emulator/machine/fault.hpp"

namespace convtune::emulator {

// What memory holds until it is written: NaN in every float type.
inline constexpr unsigned char kGarbage = 0xFF;

// The unit of swizzles, and of everything that the tensor cores and TMA move.
using Piece = std::array<unsigned char, 16>;

// Exactly so many bytes of garbage, aligned to 16 and no better, between wide margins that AddressSanitizer guards.
class GuardedMemory {
 public:
  explicit GuardedMemory(std::size_t bytes);
  GuardedMemory(GuardedMemory&&) = default;
  ~GuardedMemory();

  unsigned char* data() const { return data_; }
  std::size_t size() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), bytes_}; }
  // While it is forbidden, any access is an error.
  void forbid(bool forbidden) const;

 private:
  std::vector<unsigned char> with_margins_;
  unsigned char* data_;
  std::size_t bytes_;
};

// Where a piece lies under a swizzle of 32, 64 or 128 bytes, or of 0 for none.
inline u32 swizzled(u32 address, u32 swizzle_bytes) {
  return swizzle_bytes == 0 ? address : address ^ (address / 128 % (swizzle_bytes / 16) * 16);
}

// The shared memory of one block. As on the GPU, an address has the block's rank in its cluster as its top byte.
class SharedMemory {
 public:
  SharedMemory(u32 rank, std::size_t bytes);

  static u32 rank_of(u32 address) { return address >> kRankShift; }
  static u32 in_block(u32 address, u32 rank) { return address % (1U << kRankShift) | rank << kRankShift; }

  u32 first() const { return first_; }
  // Checks the bounds, and that the address is a multiple of `bytes`.
  unsigned char* at(u32 address, u32 bytes) const;
  // An ordinary write.
  void write(u32 address, const void* from, u32 bytes);
  // For the target of a copy that has just begun, and so may land at any moment.
  void spoil(u32 address, u32 bytes) const;

  // wgmma and TMA see an ordinary write only if a proxy fence lies between it and their issue. `fences` is the count at
  // that time, and a piece that they cannot be sure to see reads as garbage.
  void fence() { ++fences_; }
  u32 fences() const { return fences_; }
  Piece read_asynchronously(u32 address, u32 fences) const;
  void write_asynchronously(u32 address, const Piece& piece);

 private:
  static constexpr u32 kRankShift = 24;

  u32 first_;
  GuardedMemory memory_;
  u32 fences_ = 0;
  std::vector<u32> fences_needed_;  // for each piece
};

}  // namespace convtune::emulator
