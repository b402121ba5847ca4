#include <cstring>
#include <optional>

#include "emulator/machine/cluster.hpp"
#include "emulator/machine/tensor_core.hpp"

// Each warp makes its 16 rows of the product by itself, and reads shared memory only when it waits for them.
namespace convtune::emulator {
namespace {

// An operand in shared memory, as the instruction found it described.
class Described {
 public:
  Described(u64 descriptor, bool transposed)
      : shared_(own_shared()),
        fences_(shared_.fences()),
        start_(SharedMemory::in_block(field(descriptor, 0), SharedMemory::rank_of(shared_.first()))),
        leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)),
        swizzle_(descriptor >> 62 == 0 ? 0 : 256 >> (descriptor >> 62)),
        transposed_(transposed) {
    require((descriptor & 0x3FFFC000C000C000) == 0, "a descriptor has a base offset, or a field that overflows");
    require(!transposed || swizzle_ > 0, "the emulator transposes only swizzled operands");
  }

  void read(Matrix& matrix, u32 first_row) const {
    transposed_ ? read_across(matrix, first_row) : read_along(matrix, first_row);
  }

 private:
  static u32 field(u64 descriptor, int bit) { return (descriptor >> bit & 0x3FFF) << 4; }

  Piece piece_at(u32 offset) const { return shared_.read_asynchronously(swizzled(start_ + offset, swizzle_), fences_); }

  // A piece is 16 bytes of one row's depth.
  void read_along(Matrix& matrix, u32 first_row) const {
    const u32 pitch = swizzle_ > 0 ? swizzle_ : 16, next_piece = swizzle_ > 0 ? 16 : leading_;
    for (u32 i = 0; i < 2 * matrix.rows(); ++i) {
      const u32 row = first_row + i / 2;
      matrix.set_bytes(i / 2, i % 2 * 16, piece_at(row / 8 * stride_ + row % 8 * pitch + i % 2 * next_piece).data(),
                       16);
    }
  }

  // A piece is eight rows at one depth.
  void read_across(Matrix& matrix, u32 first_row) const {
    for (u32 depth = 0; depth < 16; ++depth) {
      for (u32 row = 0; row < matrix.rows(); row += 8) {
        const u32 byte = 2 * (first_row + row);
        const Piece piece =
            piece_at(byte / swizzle_ * leading_ + byte % swizzle_ + depth / 8 * stride_ + depth % 8 * swizzle_);
        for (u32 i = 0; i < 8; ++i) matrix.set_bytes(row + i, 2 * depth, &piece[2 * i], 2);
      }
    }
  }

  const SharedMemory& shared_;
  u32 fences_, start_, leading_, stride_, swizzle_;
  bool transposed_;
};

// wgmma.mma_async.sync.aligned.SHAPE.SUM.A.B d, a, b, accumulate, [scale a, scale b, [[transpose a], transpose b]]
class WarpProduct {
 public:
  explicit WarpProduct(const Lanes& lanes) : WarpProduct(lanes, *lanes[0], ProductShape(lanes[0]->opcode()[4])) {}

  void operator()() {
    if (described_a_) described_a_->read(a_, first_row_);
    described_b_->read(b_, 0);
    const u32 each = b_.rows() / 2;
    for (u32 i = 0; i < sums_.size(); ++i) {
      u32 bits = 0;
      if (accumulate_) std::memcpy(&bits, sums_[i], sizeof(bits));
      bits = added(bits, a_.sum(b_, i / each, i % each), integers_);
      std::memcpy(sums_[i], &bits, sizeof(bits));
    }
  }

 private:
  WarpProduct(const Lanes& lanes, const Instruction& first, const ProductShape& shape)
      : a_(operand_type(first.opcode()[6]), 16, shape.k),
        b_(operand_type(first.opcode()[7]), shape.n, shape.k),
        first_row_(this_thread().number / kLanes % 4 * 16),
        integers_(first.has("s32")) {
    require(a_.row_bytes() == 32, "wgmma is 32 bytes deep");
    const u32 at_a = shape.n / 2;
    for (const Instruction* lane : lanes) {
      for (u32 i = 0; i < at_a; ++i) sums_.push_back(lane->operand(i).place);
    }
    const bool a_is_described = first.operand(at_a).bytes == sizeof(u64), may_transpose = shape.k == 16;
    const std::size_t at_b = a_is_described ? at_a + 1 : a_.set_from_registers(lanes, at_a);
    for (const Instruction* lane : lanes) {
      for (std::size_t i = a_is_described ? at_a : at_b; i < at_b + 2; ++i) {
        require((*lane)[i] == first[i], "the lanes of a warp give wgmma different descriptors");
      }
    }
    accumulate_ = first[at_b + 1] != 0;
    require(integers_ || (first[at_b + 2] == 1 && first[at_b + 3] == 1), "the emulator negates no operand");
    if (a_is_described) described_a_.emplace(first[at_a], may_transpose && first[at_b + 4] != 0);
    described_b_.emplace(first[at_b], may_transpose && first[first.size() - 1] != 0);
  }

  Matrix a_, b_;
  std::optional<Described> described_a_, described_b_;
  std::vector<void*> sums_;  // the registers of one lane after another
  u32 first_row_;
  bool integers_, accumulate_ = false;
};

void start_product(const Lanes& lanes) { this_thread().warp.products.add(WarpProduct(lanes)); }

void fence_products(const Lanes&) {}

void commit_products(const Lanes&) { this_thread().warp.products.commit(); }

void wait_for_products(const Lanes& lanes) { this_thread().warp.products.wait_until_pending(lanes[0]->word(0)); }

}  // namespace

Twins wgmma_twins() {
  return {
      {"wgmma.mma_async.sync.aligned.m64n+([0-9])k+([0-9]).[fs]32.+([a-z0-9]).+([a-z0-9])", warp_twin<start_product>},
      {"wgmma.fence.sync.aligned", warp_twin<fence_products>},
      {"wgmma.commit_group.sync.aligned", warp_twin<commit_products>},
      {"wgmma.wait_group.sync.aligned", warp_twin<wait_for_products>}};
}

}  // namespace convtune::emulator
