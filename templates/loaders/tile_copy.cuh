#pragma once

#include "common/swizzle.cuh"
#include "ptx/async_copy.cuh"

// Where a vector comes from. It reads as zero unless `valid`.
struct Source {
  const Element* from;
  bool valid;
};

// A place in the reduction.
struct Depth {
  u32 tap;
  int channel;
  bool valid;
};

// One thread's part in copying a SharedTile, `kVector` elements at a time. The thread keeps the same few rows (one for
// each pass) and columns (one for each sweep), so that what it knows about them is worked out once. With `kDownwards`,
// neighbouring threads take neighbouring rows.
template <class Tile, int kThreads, int kVector, bool kAsync, bool kDownwards = false>
class TileCopy {
 public:
  static constexpr int kBytes = kVector * kElementBytes;
  static constexpr int kLanesPerRow = kDownwards ? 1 : alignment_of(Tile::row_bytes / kBytes, 8);
  static constexpr int kRowsPerPass = kThreads / kLanesPerRow;
  static constexpr int kPasses = ceil_div(Tile::rows, kRowsPerPass);
  static constexpr int kSweeps = Tile::row_bytes / kBytes / kLanesPerRow;

  __device__ __forceinline__ explicit TileCopy(u32 thread) : thread_(thread) { __builtin_assume(thread < kThreads); }

  __device__ __forceinline__ int row(int pass) const { return thread_ / kLanesPerRow + pass * kRowsPerPass; }
  __device__ __forceinline__ int column(int sweep) const {
    return (thread_ % kLanesPerRow + sweep * kLanesPerRow) * kVector;
  }

  // `locate(pass, sweep)` gives a Source. The tile is complete after `finish` and a wait for asynchronous copies.
  // The work may be started in `parts`, to spread it between multiplies.
  template <class Locate>
  __device__ __forceinline__ void start(Address tile, Locate locate, int part, int parts) {
    for_each_vector(tile, [&](int pass, int sweep, Address to) {
      if ((sweep * kPasses + pass) * parts / (kSweeps * kPasses) != part) return;
      const Source source = locate(pass, sweep);
      if constexpr (kHeld) {
        held_[pass][sweep] = source.valid ? load_global<kBytes>(source.from) : Packed<kBytes>{};
      } else {
        copy_or_zero<kBytes>(to, source.from, source.valid);
      }
    });
  }

  __device__ __forceinline__ void finish(Address tile) {
    if constexpr (kHeld) {
      for_each_vector(tile, [&](int pass, int sweep, Address to) { store_shared(to, held_[pass][sweep]); });
    }
  }

 private:
  static constexpr bool kHeld = !kAsync || kBytes < 4;  // cp.async moves at least four bytes

  template <class Visit>
  __device__ __forceinline__ void for_each_vector(Address tile, Visit visit) const {
#pragma unroll
    for (int sweep = 0; sweep < kSweeps; ++sweep) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if ((pass + 1) * kRowsPerPass <= Tile::rows || row(pass) < Tile::rows) {
          // The swizzle repeats every eight rows, so later passes are a constant apart.
          const int like = kRowsPerPass % 8 == 0 ? 0 : pass % 2;
          const Address first = tile + Tile::offset(row(like), column(sweep) * kElementBytes);
          visit(pass, sweep, first + (pass - like) * kRowsPerPass * Tile::panel_row_bytes);
        }
      }
    }
  }

  u32 thread_;
  Packed<kBytes> held_[kHeld ? kPasses : 1][kHeld ? kSweeps : 1];
};

// An operand's part of a stage: [kExtent][kStageDepth], or the other way round in panels of `kPanel`.
template <bool kTransposed, int kExtent, int kStageDepth, int kPanel>
using OperandTile =
    SharedTile<kTransposed ? kStageDepth : kExtent, (kTransposed ? kExtent : kStageDepth) * kElementBytes,
               kTransposed ? kPanel * kElementBytes : alignment_of(kStageDepth* kElementBytes, 128)>;
