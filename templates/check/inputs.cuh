// Test data is a function of its index and a seed, so it can be written again, or verified, without a copy.

enum class Data { normal, integers, uniform, ones };  // TestData of src/profiler/check/test_data.hpp

// What the random numbers of each tensor are multiplied by; as in src/profiler/check/test_data.hpp.
struct Spread {
  float operands, scales, biases, residual;
};

// The finaliser of SplitMix64.
__device__ inline u64 scramble(u64 bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

__device__ inline Vector<float, 4> four_numbers(u64 random, Data data) {
  Vector<float, 4> numbers;
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    const unsigned low = random >> 16 * i & 0xFFFF, high = random >> 16 * (i + 1) & 0xFFFF;
    if (data == Data::integers) {
      // -2, -1, 1 or 2: sums stay exact, and no product hides behind a zero.
      numbers.at[i] = (low & 1 ? 1.0f : -1.0f) * (low & 2 ? 1.0f : 2.0f);
      numbers.at[i + 1] = (high & 1 ? 1.0f : -1.0f) * (high & 2 ? 1.0f : 2.0f);
    } else if (data == Data::uniform) {
      // Within the root of 3 of zero, for a deviation of one.
      numbers.at[i] = (low - 32767.5f) * (1.7320508f / 32768);
      numbers.at[i + 1] = (high - 32767.5f) * (1.7320508f / 32768);
    } else if (data == Data::ones) {
      numbers.at[i] = numbers.at[i + 1] = 1;
    } else {
      // Box-Muller. The logarithm is approximate, and may stray above zero near one.
      const float radius = sqrtf(fabsf(2 * __logf((low + 0.5f) / 65536)));
      const float angle = (high + 0.5f) * (6.2831853f / 65536);
      numbers.at[i] = radius * __cosf(angle);
      numbers.at[i + 1] = radius * __sinf(angle);
    }
  }
  return numbers;
}

// From a half to one, with either sign: no channel's faults are scaled out of sight. Integers give powers of two.
__device__ inline float as_scale(float number, Data data) {
  if (data == Data::ones) return 1;
  return data == Data::integers ? number / 2 : copysignf(1 - __fdividef(0.5f, 1 + fabsf(number)), number);
}

// A byte of packed weights. Levels take all their values, and the scales bring the weights near `factor` in size.
__device__ inline unsigned packed_byte(u64 start, i64 index, Data data, float factor) {
  const bool is_scale = index >= packed::scales && index < packed::zero_points;
  const u64 random = scramble(start + u64(is_scale ? index & ~i64(1) : index) * 0x9E3779B97F4A7C15);
  const bool ones = data == Data::ones;
  if (index < packed::scales) return ones ? 255 / ((1 << packed::bits) - 1) : random & 255;
  if (!is_scale) return ones ? 0 : random & 15;
  const float unit = ones || packed::bits == 2 ? 1 : 0.25f;
  return encode(tensors::operand_type, factor * unit * as_scale(four_numbers(random, data).at[0], data)) >>
             index % 2 * 8 &
         255;
}

template <typename Bits>
__device__ void store_values(void* tensor, i64 first, i64 size, const unsigned (&bits)[4]) {
  Bits* const place = static_cast<Bits*>(tensor) + first;
  if (first + 4 <= size) {
    *reinterpret_cast<Vector<Bits, 4>*>(place) = {{Bits(bits[0]), Bits(bits[1]), Bits(bits[2]), Bits(bits[3])}};
    return;
  }
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    if (first + i < size) place[i] = bits[i];
  }
}

// Writes the four inputs or, given a tally for each, counts the values that differ from what it would write.
// With a delay, it lets a dependent kernel start at once and writes late: one that does not wait reads stale data.
extern "C" __global__ void __launch_bounds__(1024)
    visit_inputs(void* a, void* b, void* bias, void* residual, u64 seed, int kind, Spread spread, i64 delay_cycles,
                 Tally* changed) {
  using namespace tensors;
  const Data data = Data(kind);
  if (delay_cycles > 0) release_dependents_and_idle(delay_cycles);
#pragma unroll 1
  for (int which = 0; which < 4; ++which) {
    void* const tensor = which == 0 ? a : which == 1 ? b : which == 2 ? bias : residual;
    if (tensor == nullptr) continue;
    const i64 size = which == 0   ? sizes.a_elements
                     : which == 1 ? sizes.b_elements
                     : which == 2 ? sizes.bias_elements
                                  : sizes.residual_elements;
    const bool is_packed = packed::weights && which == 1;
    const Type type = is_packed ? Type::s8 : which < 2 ? operand_type : which == 2 ? bias_type : out_type;
    const float factor = which < 2 ? spread.operands : which == 2 ? spread.biases : spread.residual;
    const u64 start = scramble(seed * 8 + which * 2 + (data == Data::integers) + 1);
    Faults faults = {};
#pragma unroll 1
    for (i64 first = 4 * thread_index(); first < size; first += 4 * thread_count()) {
      const Vector<float, 4> numbers = four_numbers(scramble(start + u64(first) * 0x9E3779B97F4A7C15), data);
      unsigned bits[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const bool is_scale = epilogue::scale && which == 2 && first + i < sizes.out_channels;
        bits[i] = encode(type, is_scale ? spread.scales * as_scale(numbers.at[i], data) : factor * numbers.at[i]);
        if (is_packed) bits[i] = packed_byte(start, first + i, data, factor);
        const bool skipped =
            which == 0 ? sizes.a_slice.skips(first + i) : which == 3 && sizes.residual_slice.skips(first + i);
        if (skipped) bits[i] = ~0u >> (32 - 8 * size_of(type));  // NaN, so that a kernel that uses it shows
      }
      if (changed != nullptr) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (first + i < size && load_bits(type, tensor, first + i) != bits[i]) faults.note(first + i, 0, 0);
        }
      } else if (size_of(type) == 1) {
        store_values<unsigned char>(tensor, first, size, bits);
      } else if (size_of(type) == 2) {
        store_values<unsigned short>(tensor, first, size, bits);
      } else {
        store_values<unsigned>(tensor, first, size, bits);
      }
    }
    if (changed != nullptr) faults.add_to(changed + which);
  }
}

// As in src/profiler/check/test_data.hpp.
struct NonFiniteValues {
  i64 index[24];
  unsigned bits[24];
};

// One thread writes them all, so that the last of two for the same element always wins.
extern "C" __global__ void write_non_finite(void* a, NonFiniteValues values) {
  if (thread_index() != 0) return;
  const int bytes = size_of(tensors::operand_type);
#pragma unroll
  for (int i = 0; i < 24; ++i) {
    unsigned char* const place = static_cast<unsigned char*>(a) + values.index[i] * bytes;
    for (int byte = 0; byte < bytes; ++byte) place[byte] = values.bits[i] >> 8 * byte;
  }
}
