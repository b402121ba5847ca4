// Test data is a function of its index and a seed, so it can be written again, or verified, without a copy.

// The finaliser of SplitMix64.
__device__ inline u64 scramble(u64 bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

__device__ inline Halves<4> four_values(u64 random, bool integers, float deviation) {
  Halves<4> values;
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    const unsigned low = random >> 16 * i & 0xFFFF, high = random >> 16 * (i + 1) & 0xFFFF;
    if (integers) {
      // -2, -1, 1 or 2: sums stay exact, and no product hides behind a zero.
      values.at[i] = to_half((low & 1 ? 1.0f : -1.0f) * (low & 2 ? 1.0f : 2.0f));
      values.at[i + 1] = to_half((high & 1 ? 1.0f : -1.0f) * (high & 2 ? 1.0f : 2.0f));
    } else {
      // Box-Muller. The logarithm is approximate, and may stray above zero near one.
      const float radius = deviation * sqrtf(fabsf(2 * __logf((low + 0.5f) / 65536)));
      const float angle = (high + 0.5f) * (6.2831853f / 65536);
      values.at[i] = to_half(radius * __cosf(angle));
      values.at[i + 1] = to_half(radius * __sinf(angle));
    }
  }
  return values;
}

// Writes the three inputs or, given a tally for each, counts the values that differ from what it would write.
// With a delay, it lets a dependent kernel start at once and writes late: one that does not wait reads stale data.
extern "C" __global__ void __launch_bounds__(1024)
    visit_inputs(Half* input, Half* weights, Half* bias, u64 seed, int integers, i64 delay_cycles, Tally* changed) {
  if (delay_cycles > 0) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    for (const i64 start = clock64(); clock64() - start < delay_cycles;) {
    }
  }
#pragma unroll 1
  for (int which = 0; which < 3; ++which) {
    Half* tensor = which == 0 ? input : which == 1 ? weights : bias;
    const i64 size = which == 0 ? Shape::input_elements : which == 1 ? Shape::filters * Shape::depth : Shape::filters;
    const float deviation = which == 1 ? rsqrtf(float(Shape::depth)) : 1.0f;  // so that outputs are near 1
    const u64 start = scramble(seed * 8 + which * 2 + integers + 1);
    Tally tally = {};
#pragma unroll 1
    for (i64 first = 4 * thread_index(); first < size; first += 4 * thread_count()) {
      const Halves<4> values = four_values(scramble(start + u64(first) * 0x9E3779B97F4A7C15), integers, deviation);
      if (changed == nullptr && first + 4 <= size) {
        *reinterpret_cast<Halves<4>*>(tensor + first) = values;
        continue;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i >= size) continue;
        if (changed == nullptr) {
          tensor[first + i] = values.at[i];
        } else if (tensor[first + i] != values.at[i]) {
          tally.note(first + i, tensor[first + i], values.at[i]);
        }
      }
    }
    if (changed != nullptr) tally.add_faults_to(changed + which);
  }
}
