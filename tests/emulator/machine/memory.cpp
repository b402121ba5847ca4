#include "emulator/machine/memory.hpp"

#include <sanitizer/asan_interface.h>

#include <cstring>

namespace convtune::emulator {
namespace {

constexpr std::size_t kMarginBytes = 128 << 10;
constexpr u32 kReservedSharedBytes = 1024;

unsigned char* barely_aligned(unsigned char* least) { return least + (48 - reinterpret_cast<u64>(least) % 32) % 32; }

}  // namespace

GuardedMemory::GuardedMemory(std::size_t bytes)
    : with_margins_(bytes + 2 * kMarginBytes, kGarbage),
      data_(barely_aligned(&with_margins_[kMarginBytes])),
      bytes_(bytes) {
  __asan_poison_memory_region(with_margins_.data(), with_margins_.size());
  forbid(false);
}

GuardedMemory::~GuardedMemory() { __asan_unpoison_memory_region(with_margins_.data(), with_margins_.size()); }

void GuardedMemory::forbid(bool forbidden) const {
  (forbidden ? __asan_poison_memory_region : __asan_unpoison_memory_region)(data_, bytes_);
}

SharedMemory::SharedMemory(u32 rank, std::size_t bytes)
    : first_(in_block(kReservedSharedBytes, rank)), memory_(bytes), fences_needed_(bytes / sizeof(Piece) + 1) {}

unsigned char* SharedMemory::at(u32 address, u32 bytes) const {
  const u32 offset = address - first_;
  if (u64{offset} + bytes > memory_.size()) {
    fault(fmt::format("outside shared memory: {} bytes at offset {} of {}", bytes, static_cast<int>(offset),
                      memory_.size()));
  }
  require_aligned(address, bytes);
  return memory_.data() + offset;
}

void SharedMemory::write(u32 address, const void* from, u32 bytes) {
  std::memcpy(at(address, bytes), from, bytes);
  fences_needed_[(address - first_) / sizeof(Piece)] = fences_ + 1;
}

void SharedMemory::spoil(u32 address, u32 bytes) const { std::memset(at(address, bytes), kGarbage, bytes); }

Piece SharedMemory::read_asynchronously(u32 address, u32 fences) const {
  Piece piece;
  std::memcpy(piece.data(), at(address, sizeof(Piece)), sizeof(Piece));
  if (fences_needed_[(address - first_) / sizeof(Piece)] > fences) piece.fill(kGarbage);
  return piece;
}

void SharedMemory::write_asynchronously(u32 address, const Piece& piece) {
  std::memcpy(at(address, sizeof(Piece)), piece.data(), sizeof(Piece));
  fences_needed_[(address - first_) / sizeof(Piece)] = 0;
}

}  // namespace convtune::emulator
