#pragma once

#include "common/values.cuh"
#include "ptx/matrix.cuh"
#include "ptx/memory.cuh"

// A depthwise convolution of stride 1 on the tensor cores.
//
// The image is cut into quads of 2 x 2 pixels. For a pair of channels a quad has eight values, which is one row of
// mma.sync's A. What an input quad adds to an output quad is then an 8 x 8 matrix of weights and zeros. A 7 x 7 filter
// needs 4 x 4 of those, and 38% of the products are useful. The 16 rows of A are 16 different strips of quads, along
// which the warp moves to the right, so that it loads each quad once for all the output quads that it reaches.
//
// `Tile` gives the even `rows` and `columns` of outputs, the odd `filter_height` and `filter_width`, whether it
// `reverses_taps`, the `warps` that share eight channels, and the input patch's `pixel_bytes` and `row_bytes`. There
// are no bank conflicts if those are odd multiples of 16 and of 32.
template <class Tile>
struct Quads {
  static constexpr int down = Tile::rows / 2, across = Tile::columns / 2;
  static constexpr int window_down = Tile::filter_height / 2 + 1, window_across = Tile::filter_width / 2 + 1;
  static constexpr int strip_length = ceil_div(across, 16 * Tile::warps / down);

  // Outputs are numbered quad by quad, down each column, so that neighbouring lanes have neighbouring numbers.
  __device__ __forceinline__ static int row_of(u32 output) { return output / 4 % down * 2 + output / 2 % 2; }
  __device__ __forceinline__ static int column_of(u32 output) { return output / 4 / down * 2 + output % 2; }
};

// One warp's part, for eight channels. Their weights lie in shared memory, as [channel][tap].
template <class Tile>
class QuadFilter {
 public:
  __device__ __forceinline__ QuadFilter(u32 warp, Address weights)
      : weights_(weights), strips_{Strip(16 * warp + lane() / 4), Strip(16 * warp + 8 + lane() / 4)} {
    // A lane's part of B joins one pixel of the input quad to one value of the output quad.
    const int odd = lane() / 4 % 2;
    const int y = int(lane() / 2 % 2) - int(lane() / 16), x = int(lane() % 2) - int(lane() / 8 % 2);
    const Address first = opaque(weights + weight_offset(odd, y, x));
#pragma unroll
    for (int i = 0; i < 4 * Q::window_down * Q::window_across; ++i) {
      const int pair = i % 4, down = i / 4 / Q::window_across, across = i / 4 % Q::window_across;
      const bool is_tap = (down > 0 || y >= 0) && (down + 1 < Q::window_down || y <= 0) && (across > 0 || x >= 0) &&
                          (across + 1 < Q::window_across || x <= 0);
      const Address own = first + (weight_offset(2 * pair, 2 * down, 2 * across) - weight_offset(0, 0, 0));
      matrices_[pair][down][across] = (is_tap ? load_shared<2>(own).words[0] : 0) << 16 * odd;
    }
  }

  // Calls `take(output, sums, is_own)` for each of the lane's outputs; those that are not its own are another lane's.
  // `patch` is the first pixel's eight channels.
  //
  // Zero times infinity is NaN. So if the warp meets a value that is not finite, this returns false, and
  // `multiply_without_zeros` must then do the work again.
  template <class Take>
  __device__ __forceinline__ bool multiply(Address patch, Take take) const {
    float sums[Q::strip_length][4][4] = {};
    float zero_if_finite = 0;
#pragma unroll
    for (int column = 0; column < Q::strip_length + Q::window_across - 1; ++column) {
#pragma unroll
      for (int down = 0; down < Q::window_down; down += 2) add_quads(sums, patch, down, column);
      const int complete = column - Q::window_across + 1;
#pragma unroll
      for (int half = 0; half < 2 && complete >= 0; ++half) {
        Floats<8> own;
#pragma unroll
        for (int c = 0; c < 8; ++c) own.at[c] = sums[complete][c / 2][2 * half + c % 2];
#pragma unroll
        for (int c = 0; c < 8; c += 2) zero_if_finite = fmaf(own.at[c], 0, zero_if_finite);
        take(strips_[half].output(complete), own, strips_[half].owns(complete));
      }
    }
    return !__any_sync(~0u, zero_if_finite != 0);
  }

  template <class Take>
  __device__ __forceinline__ void multiply_without_zeros(Address patch, Take take) const {
#pragma unroll 1
    for (int i = 0; i < 2 * Q::strip_length; ++i) {
      const Strip strip = i % 2 == 0 ? strips_[0] : strips_[1];
      Floats<8> sums = {};
#pragma unroll 1
      for (int tap = 0; tap < Tile::filter_height * Tile::filter_width; ++tap) {
        const int y = tap / Tile::filter_width, x = tap % Tile::filter_width;
        const Floats<8> values = unpack<P::format, 8>(load_shared<16>(patch + strip.offset(y, i / 2 * 2 + x)));
#pragma unroll
        for (int c = 0; c < 8; ++c) {
          const u32 weight = load_shared<2>(weights_ + weight_offset(c, y, x)).words[0];
          sums.at[c] = fmaf(values.at[c], to_float<P::format>(weight), sums.at[c]);
        }
      }
      take(strip.output(i / 2), sums, strip.owns(i / 2));
    }
  }

 private:
  using Q = Quads<Tile>;

  __device__ __forceinline__ static u32 lane() { return threadIdx.x % 32; }

  __device__ __forceinline__ static int weight_offset(int channel, int y, int x) {
    constexpr int kCount = Tile::filter_height * Tile::filter_width;
    const int tap = y * Tile::filter_width + x;
    return 2 * (channel * kCount + (Tile::reverses_taps ? kCount - 1 - tap : tap));
  }

  // A strip that would pass the tile's right edge moves left, and does not own the quads that it then repeats.
  struct Strip {
    int row, first, repeated;

    __device__ __forceinline__ explicit Strip(u32 number) : row(number % Q::down) {
      const int wanted = number / Q::down * Q::strip_length;
      first = min(wanted, Q::across - Q::strip_length);
      repeated = wanted - first;
    }

    __device__ __forceinline__ bool owns(int quad) const { return quad >= repeated; }
    __device__ __forceinline__ u32 output(int quad) const { return 4 * ((first + quad) * Q::down + row) + lane() % 4; }
    // In the patch, of the pixel that lies this far from the lane's pixel of the first quad.
    __device__ __forceinline__ u32 offset(int y, int x) const {
      return (2 * row + lane() / 2 % 2 + y) * Tile::row_bytes + (2 * first + lane() % 2 + x) * Tile::pixel_bytes;
    }
  };

  // Adds an input quad, and the one below it if the window has that, to the sums of each output quad that they reach.
  __device__ __forceinline__ void add_quads(float (&sums)[Q::strip_length][4][4], Address patch, int down,
                                            int column) const {
    const bool has_two = down + 1 < Q::window_down;
    Packed<16> quads[4] = {};
#pragma unroll
    for (int i = 0; i < (has_two ? 4 : 2); ++i)
      quads[i] = load_shared<16>(patch + strips_[i % 2].offset(2 * (down + i / 2), 2 * column));
    // mma.sync wants A in neighbouring registers. Adding a zero that the compiler cannot see moves each word there
    // once, where ptxas would copy it again for every use.
    const u32 zero = threadIdx.z;
#pragma unroll
    for (int i = 0; i < 4 * Q::window_across; ++i) {
      const int pair = i / Q::window_across, across = i % Q::window_across, output = column - across;
      if (output < 0 || output >= Q::strip_length) continue;
      const auto word = [&](int quad) { return quads[quad].words[pair] + zero; };
      const u32 a[4] = {word(0), word(1), word(2), word(3)};
      const auto b = [&](int row) { return matrices_[pair][smaller(row, Q::window_down - 1)][across]; };
      has_two ? mma_16x8(sums[output][pair], a, b(down), b(down + 1))
              : mma_16x8x8(sums[output][pair], a[0], a[1], b(down));
    }
  }

  Address weights_;
  Strip strips_[2];
  u32 matrices_[4][Q::window_down][Q::window_across];
};
