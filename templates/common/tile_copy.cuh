#pragma once

#include "common/swizzle.cuh"
#include "ptx/async_copy.cuh"

// Where `kVector` halves come from. They read as zero unless `valid`.
struct Source {
  const Half* from;
  bool valid;
};

// One thread's part in copying a [kRows][kColumns] tile to shared memory. The thread keeps the same few rows (one for
// each pass) and columns (one for each sweep), so that what it knows about them is worked out once.
template <int kRows, int kColumns, int kThreads, int kVector, bool kAsync>
class TileCopy {
 public:
  static constexpr int kLanesPerRow = alignment_of(kColumns / kVector, 8);
  static constexpr int kRowsPerPass = kThreads / kLanesPerRow;
  static constexpr int kPasses = ceil_div(kRows, kRowsPerPass);
  static constexpr int kSweeps = kColumns / kVector / kLanesPerRow;

  __device__ __forceinline__ explicit TileCopy(u32 thread) : thread_(thread) { __builtin_assume(thread < kThreads); }

  __device__ __forceinline__ int row(int pass) const { return thread_ / kLanesPerRow + pass * kRowsPerPass; }
  __device__ __forceinline__ int column(int sweep) const {
    return (thread_ % kLanesPerRow + sweep * kLanesPerRow) * kVector;
  }

  // `locate(pass, column)` gives a Source. The tile is complete after `finish` and a wait for asynchronous copies.
  // The work may be started in `parts`, to spread it between multiplies.
  template <class Locate>
  __device__ __forceinline__ void start(Address tile, Locate locate, int part = 0, int parts = 1) {
    for_each_vector(tile, [&](int pass, int sweep, Address to) {
      if ((sweep * kPasses + pass) * parts / (kSweeps * kPasses) != part) return;
      const Source source = locate(pass, column(sweep));
      if constexpr (kAsync) {
        copy_or_zero<kVector>(to, source.from, source.valid);
      } else {
        held_[pass][sweep] = source.valid ? load_global<kVector>(source.from) : Halves<kVector>{};
      }
    });
  }

  __device__ __forceinline__ void finish(Address tile) {
    if constexpr (!kAsync) {
      for_each_vector(tile, [&](int pass, int sweep, Address to) { store_shared<kVector>(to, held_[pass][sweep]); });
    }
  }

 private:
  template <class Visit>
  __device__ __forceinline__ void for_each_vector(Address tile, Visit visit) const {
#pragma unroll
    for (int sweep = 0; sweep < kSweeps; ++sweep) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if ((pass + 1) * kRowsPerPass <= kRows || row(pass) < kRows) {
          // The swizzle repeats every eight rows, so later passes are a constant apart.
          const int like = kRowsPerPass % 8 == 0 ? 0 : pass % 2;
          const Address first = tile + tile_offset<kRows, kColumns>(row(like), column(sweep));
          visit(pass, sweep, first + (pass - like) * kRowsPerPass * 2 * alignment_of(kColumns, 64));
        }
      }
    }
  }

  u32 thread_;
  Halves<kVector> held_[kAsync ? 1 : kPasses][kAsync ? 1 : kSweeps];
};
