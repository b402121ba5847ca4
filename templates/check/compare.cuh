// As in src/profiler/check/test_data.hpp.
struct Tolerance {
  float relative, typical;
  int non_finite = 0;
};

// An output is right if some number within the tolerance rounds to it, which covers overflow and saturation.
__device__ inline bool is_right(float got, float want, Tolerance tolerance) {
  constexpr Type kType = tensors::out_type;
  if (epilogue::rounds && want != want) return true;  // only op_round makes a NaN of s8 operands
  if (tolerance.non_finite && want != want) return kType == Type::s8 ? got == 0 : got != got;
  if (tolerance.non_finite && !is_finite(want)) return got == rounded(kType, want);
  const float margin = tolerance.relative * (fabsf(want) + tolerance.typical);
  return got >= rounded(kType, want - margin) && got <= rounded(kType, want + margin);
}

// Compares `count` outputs, from index `begin`, with wanted[0...].
extern "C" __global__ void compare(const void* __restrict__ output, const float* __restrict__ wanted, i64 begin,
                                   i64 count, Tolerance tolerance, int poison, Tally* wrong) {
  constexpr Type kType = tensors::out_type;
  Faults faults = {};
  u64 checksum = 0;
#pragma unroll 2
  for (i64 i = thread_index(); i < count; i += thread_count()) {
    const i64 offset = sizes.out_slice.offset_of(begin + i);
    const unsigned bits = load_bits(kType, output, offset);
    const float got = decode(kType, bits);
    const float want = wanted[i];
    if (!is_right(got, want, tolerance)) {
      faults.note(begin + i, got, want != want ? want : rounded(kType, want));
      faults.unwritten += kType == Type::s8 ? int(bits) == poison : got != got;
    }
    // Each output also answers for its share of the gap after its run, which must keep the poison.
    const i64 run = sizes.out_slice.run, pitch = sizes.out_slice.pitch;
    if (run != pitch && begin + i < sizes.out_elements - run) {
      for (i64 gap = offset + run; gap < offset - offset % pitch + pitch; gap += run) {
        const unsigned found = load_bits(kType, output, gap);
        if (found != poison * 0x01010101u >> (32 - 8 * size_of(kType)))
          faults.note(begin + i, decode(kType, found), want);
      }
    }
    checksum += bits * (2 * u64(begin + i) + 1);
  }
  faults.add_to(wrong);
  add_over_warp(&wrong->checksum, checksum);
}

// Counts the bytes that no longer hold `fill` in the bands before and after a buffer. Indices start at the first band.
extern "C" __global__ void inspect_guards(const unsigned char* buffer, i64 bytes, i64 band_bytes, int fill,
                                          Tally* damaged) {
  Faults faults = {};
#pragma unroll 1
  for (i64 i = thread_index(); i < 2 * band_bytes; i += thread_count()) {
    const i64 offset = i < band_bytes ? i - band_bytes : i - band_bytes + bytes;
    if (buffer[offset] != fill) faults.note(offset + band_bytes, 0, 0);
  }
  faults.add_to(damaged);
}
