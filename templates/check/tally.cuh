// The faults found in one buffer; src/profiler/tally.hpp reads it.
struct Tally {
  u64 faults;
  u64 unwritten;
  // The f32 bits of what was found and what was wanted, 16 at a time below the index, so that atomicMax keeps each
  // piece with its index. The first fault's are inverted, so that zero is where all fields start.
  u64 first[4];
  u64 last[4];
  u64 checksum;
};

// The faults that one thread finds, in rising order.
struct Faults {
  struct Sample {
    i64 index;
    float got, wanted;

    __device__ u64 piece(int which) const {
      return u64(index) << 16 | (__float_as_uint(which < 2 ? got : wanted) >> which % 2 * 16 & 0xFFFF);
    }
  };

  u64 count;
  u64 unwritten;
  Sample first, last;

  __device__ void note(i64 index, float got, float wanted) {
    last = {index, got, wanted};
    if (count++ == 0) first = last;
  }

  __device__ void add_to(Tally* total) const {
    if (count == 0) return;
    atomicAdd(&total->faults, count);
    atomicAdd(&total->unwritten, unwritten);
#pragma unroll 1
    for (int which = 0; which < 4; ++which) {
      atomicMax(&total->first[which], ~first.piece(which));
      atomicMax(&total->last[which], last.piece(which));
    }
  }
};
