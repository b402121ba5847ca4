// The convolution by its definition, in f32 with 64-bit indices. A thread sums a few pixels of a few filters of one
// group, only so that each load is used more than once.

constexpr int kPixels = Shape::thread_pixels;
constexpr int kFilters = Shape::thread_filters;  // divides the filters of a group
constexpr int kChannels = Shape::load_channels;  // divides the channels of a group
using Load = Halves<kChannels>;

// Writes the output pixels from `begin` to `end` as wanted[pixel - begin][filter], and adds up their squares.
extern "C" __global__ void __launch_bounds__(128) reference(const Half* input, const Half* weights, const Half* bias,
                                                            i64 begin, i64 end, float* wanted, double* sum_of_squares) {
  const i64 filter = thread_index() % (Shape::filters / kFilters) * kFilters;
  const i64 pixel = begin + thread_index() / (Shape::filters / kFilters) * kPixels;
  const i64 first_channel = filter / Shape::group_filters * Shape::group_channels;

  float sums[kPixels][kFilters] = {};
#pragma unroll 1
  for (i64 tap = 0; pixel < end && tap < Shape::filter_h * Shape::filter_w; ++tap) {
    const Half* cells[kPixels];  // null in the padding
    i64 n = pixel / (Shape::out_h * Shape::out_w), row = pixel / Shape::out_w % Shape::out_h;
    i64 column = pixel % Shape::out_w;
#pragma unroll
    for (int p = 0; p < kPixels; ++p) {
      const i64 y = row * Shape::stride_h - Shape::pad_h + tap / Shape::filter_w * Shape::dilation_h;
      const i64 x = column * Shape::stride_w - Shape::pad_w + tap % Shape::filter_w * Shape::dilation_w;
      const bool inside = pixel + p < end && y >= 0 && y < Shape::in_h && x >= 0 && x < Shape::in_w;
      cells[p] = inside ? input + ((n * Shape::in_h + y) * Shape::in_w + x) * Shape::channels + first_channel : nullptr;
      if (++column == Shape::out_w) column = 0, ++row;
      if (row == Shape::out_h) row = 0, ++n;
    }
    const Half* taps = weights + filter * Shape::depth + tap * Shape::group_channels;
#pragma unroll 1
    for (i64 channel = 0; channel < Shape::group_channels; channel += kChannels) {
      float w[kFilters][kChannels];
#pragma unroll
      for (int f = 0; f < kFilters; ++f) {
        const Load loaded = *reinterpret_cast<const Load*>(taps + f * Shape::depth + channel);
#pragma unroll
        for (int c = 0; c < kChannels; ++c) w[f][c] = to_float(loaded.at[c]);
      }
#pragma unroll
      for (int p = 0; p < kPixels; ++p) {
        Load loaded = {};
        if (cells[p] != nullptr) loaded = *reinterpret_cast<const Load*>(cells[p] + channel);
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          const float value = to_float(loaded.at[c]);
#pragma unroll
          for (int f = 0; f < kFilters; ++f) sums[p][f] += value * w[f][c];
        }
      }
    }
  }

  float squares = 0;
#pragma unroll
  for (int p = 0; p < kPixels; ++p) {
    if (pixel + p >= end) continue;
#pragma unroll
    for (int f = 0; f < kFilters; ++f) {
      float value = sums[p][f] + (Shape::bias ? to_float(bias[filter + f]) : 0.0f);
      if (Shape::relu && value < 0) value = 0;
      wanted[(pixel + p - begin) * Shape::filters + filter + f] = value;
      squares += value * value;
    }
  }
  add_over_warp(sum_of_squares, double(squares));
}
