#include <algorithm>
#include <bit>

#include "emulator/machine/barriers.hpp"
#include "emulator/machine/cluster.hpp"
#include "emulator/machine/tensor_map.hpp"

namespace convtune::emulator {
namespace {

// What a kernel knows as a CUtensorMap begins with a pointer.
const BoundMap& map_at(const Instruction& instruction, std::size_t operand) {
  const BoundMap& map = **std::bit_cast<const BoundMap* const*>(instruction[operand]);
  require(instruction.has(fmt::format("{}d", map.rank())), "the instruction and its map differ in rank");
  return map;
}

BoundMap::Coordinates coordinates(const Instruction& instruction, std::size_t first, std::size_t count) {
  BoundMap::Coordinates values;
  for (std::size_t i = first; i < first + count; ++i) values.push_back(static_cast<int>(instruction.word(i)));
  return values;
}

u32 piece_address(u32 box, std::size_t piece, const BoundMap& map) {
  require_aligned(box, 128);
  return swizzled(box + piece * sizeof(Piece), map.swizzle_bytes());
}

void send_box(const std::vector<Piece>& pieces, const BoundMap& map, u32 to, u32 barrier) {
  SharedMemory& shared = Cluster::current().owner_of(to).shared;
  for (std::size_t i = 0; i < pieces.size(); ++i) shared.spoil(piece_address(to, i, map), sizeof(Piece));
  complete_bytes_later(barrier, static_cast<int>(pieces.size() * sizeof(Piece)), [&shared, &map, pieces, to] {
    for (std::size_t i = 0; i < pieces.size(); ++i) shared.write_asynchronously(piece_address(to, i, map), pieces[i]);
  });
}

// to, map, corner, mbarrier, [im2col offsets], [mask of the blocks that receive it]
void load_box(const Instruction& instruction) {
  const BoundMap& map = map_at(instruction, 1);
  const BoundMap::Coordinates corner = coordinates(instruction, 2, map.rank());
  const std::vector<BoundMap::Run> runs =
      instruction.has("im2col") ? map.im2col_from(corner, coordinates(instruction, 3 + map.rank(), map.rank() - 2))
                                : map.box_from(corner);
  std::vector<Piece> pieces(runs.size());
  for (std::size_t i = 0; i < runs.size(); ++i) std::copy_n(runs[i].start, runs[i].bytes, pieces[i].data());

  const u32 to = instruction.word(0), barrier = instruction.word(2 + map.rank());
  if (!instruction.has("multicast::cluster")) return send_box(pieces, map, to, barrier);
  for (u32 mask = instruction.word(instruction.size() - 1); mask != 0; mask &= mask - 1) {
    const u32 rank = std::countr_zero(mask);
    send_box(pieces, map, SharedMemory::in_block(to, rank), SharedMemory::in_block(barrier, rank));
  }
}

// map, corner, from, [cache policy]
void store_box(const Instruction& instruction) {
  const BoundMap& map = map_at(instruction, 0);
  const BoundMap::Coordinates corner = coordinates(instruction, 1, map.rank());
  require(*std::min_element(corner.begin(), corner.end()) >= 0, "a TMA store starts before its tensor");
  const SharedMemory& shared = own_shared();
  this_thread().stores.add(
      [&shared, &map, runs = map.box_from(corner), from = instruction.word(1 + map.rank()), fences = shared.fences()] {
        for (std::size_t i = 0; i < runs.size(); ++i) {
          const Piece piece = shared.read_asynchronously(piece_address(from, i, map), fences);
          std::copy_n(piece.data(), runs[i].bytes, runs[i].start);
        }
      });
}

}  // namespace

Twins tma_twins() {
  return {{"cp.async.bulk.tensor.[45]d.shared::cluster.global?(.im2col).mbarrier::complete_tx::bytes"
           "?(.multicast::cluster)",
           load_box},
          {"cp.async.bulk.tensor.4d.global.shared::cta.bulk_group?(.L2::cache_hint)", store_box},
          {"cp.async.bulk.commit_group", [](const Instruction&) { this_thread().stores.commit(); }},
          {"cp.async.bulk.wait_group.read",
           [](const Instruction& one) { this_thread().stores.wait_until_pending(one[0]); }},
          {"cp.async.bulk.prefetch.tensor.4d.L2.global?(.im2col)", do_nothing},
          {"prefetch.tensormap", do_nothing},
          {"createpolicy.fractional.L2::evict_first.b64", [](const Instruction& one) { one.set(0, 0); }}};
}

}  // namespace convtune::emulator
