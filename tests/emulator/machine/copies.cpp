#include <bit>
#include <cstring>

#include "emulator/machine/barriers.hpp"
#include "emulator/machine/cluster.hpp"

namespace convtune::emulator {
namespace {

template <u32 kBytes, u32 kCount = 1>
void load_shared(const Instruction& instruction) {
  const unsigned char* from = own_shared().at(instruction.word(kCount), kCount * kBytes);
  for (u32 i = 0; i < kCount; ++i) {
    u32 bits = 0;
    std::memcpy(&bits, from + i * kBytes, kBytes);
    instruction.set(i, bits);
  }
}

// The operands that follow an address.
template <u32 kCount>
std::array<u32, kCount> words_to_store(const Instruction& instruction) {
  std::array<u32, kCount> words{};
  for (u32 i = 0; i < kCount; ++i) words[i] = instruction.word(1 + i);
  return words;
}

template <u32 kBytes, u32 kCount = 1>
void store_shared(const Instruction& instruction) {
  own_shared().write(instruction.word(0), words_to_store<kCount>(instruction).data(), kCount * kBytes);
}

void start_copy(const Instruction& instruction) {
  const u32 to = instruction.word(0), bytes = instruction.word(2), bytes_read = instruction.word(3);
  require((bytes == 4 || bytes == 8 || bytes == 16) && bytes_read <= bytes, "cp.async has no such size");
  Piece piece{};
  if (bytes_read > 0) {
    require_aligned(instruction[1], bytes);
    std::memcpy(piece.data(), std::bit_cast<const void*>(instruction[1]), bytes_read);
  }
  SharedMemory& shared = own_shared();
  shared.spoil(to, bytes);
  this_thread().copies.add([&shared, to, piece, bytes] { shared.write(to, piece.data(), bytes); });
}

void arrive_after_copies(const Instruction& instruction) {
  Backlog& copies = this_thread().copies;
  arrive_later(instruction.word(0), [&copies, issued = copies.issued()] { copies.complete_first(issued); });
}

void send_words(const Instruction& instruction) {
  const u32 to = instruction.word(0), barrier = instruction.word(5);
  require(SharedMemory::rank_of(to) == SharedMemory::rank_of(barrier), "the data and its mbarrier go to two blocks");
  SharedMemory& shared = Cluster::current().owner_of(to).shared;
  shared.spoil(to, sizeof(Piece));
  complete_bytes_later(barrier, sizeof(Piece), [&shared, to, words = words_to_store<4>(instruction)] {
    shared.write(to, words.data(), sizeof(Piece));
  });
}

void check_prefetch(const Instruction& instruction) {
  require_aligned(instruction[0], 16);
  require_aligned(instruction[1], 16);
}

void shared_to_generic(const Instruction& instruction) {
  instruction.set(0, std::bit_cast<u64>(own_shared().at(instruction.word(1), 1)));
}

}  // namespace

Twins copy_twins() {
  return {{"ld.shared.u8", load_shared<1>},
          {"ld.shared.u16", load_shared<2>},
          {"ld.shared.b32", load_shared<4>},
          {"ld.shared.v2.b32", load_shared<4, 2>},
          {"ld.shared.v4.b32", load_shared<4, 4>},
          {"st.shared.u8", store_shared<1>},
          {"st.shared.u16", store_shared<2>},
          {"st.shared.b32", store_shared<4>},
          {"st.shared.v2.b32", store_shared<4, 2>},
          {"st.shared.v4.b32", store_shared<4, 4>},
          {"cp.async.c[ag].shared.global?(.L2::128B)", start_copy},
          {"cp.async.commit_group", [](const Instruction&) { this_thread().copies.commit(); }},
          {"cp.async.wait_group", [](const Instruction& one) { this_thread().copies.wait_until_pending(one[0]); }},
          {"cp.async.mbarrier.arrive.noinc.shared::cta.b64", arrive_after_copies},
          {"prefetch.global.L1", do_nothing},
          {"cp.async.bulk.prefetch.L2.global", check_prefetch},
          {"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32", send_words},
          {"mapa.shared::cluster.u32",
           [](const Instruction& one) { one.set(0, SharedMemory::in_block(one.word(1), one.word(2))); }},
          {"cvta.to.shared.u32", [](const Instruction& one) { one.set(0, own_shared().first()); }},
          {"cvta.shared.u64", shared_to_generic}};
}

}  // namespace convtune::emulator
