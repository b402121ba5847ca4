// Compares `count` outputs, from index `begin`, with wanted[0...]. Sums of small integers are exact, so they must match
// once rounded. Others may be off by f16's epsilon, of the value and of the outputs' root mean square. NaN never
// passes.
extern "C" __global__ void compare(const Half* __restrict__ output, const float* __restrict__ wanted, i64 begin,
                                   i64 count, int exact, const double* sum_of_squares, Tally* wrong) {
  constexpr float kEpsilon = 1.0f / 1024;
  const float typical = sqrtf(float(*sum_of_squares) / float(count));
  Tally tally = {};
#pragma unroll 2
  for (i64 i = thread_index(); i < count; i += thread_count()) {
    const Half got = output[begin + i];
    const float want = wanted[i];
    const bool right = exact ? to_float(got) == to_float(to_half(want))
                             : fabsf(to_float(got) - want) <= kEpsilon * (fabsf(want) + typical);
    if (!right) tally.note(begin + i, got, to_half(want));
    tally.checksum += got * (2 * u64(begin + i) + 1);
  }
  tally.add_faults_to(wrong);
  add_over_warp(&wrong->checksum, tally.checksum);
}

// Counts the bytes that no longer hold `fill` in the bands before and after a buffer. Indices start at the first band.
extern "C" __global__ void inspect_guards(const unsigned char* buffer, i64 bytes, i64 band_bytes, int fill,
                                          Tally* damaged) {
  Tally tally = {};
  for (i64 i = thread_index(); i < 2 * band_bytes; i += thread_count()) {
    const i64 offset = i < band_bytes ? i - band_bytes : i - band_bytes + bytes;
    if (buffer[offset] != fill) tally.note(offset + band_bytes, buffer[offset], fill);
  }
  tally.add_faults_to(damaged);
}
