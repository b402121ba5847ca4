// A chain's test data and its naive kernel, for the kernels of nest/arrays.cuh. The problem's constants come first
// (src/profiler/chain_check.cpp).
//
// The naive kernel runs once for each stage: the input, each layer, then the pool and the moments. Between stages,
// every element is an estimate: its exact value, and the square of how far a kernel's own value may be from that.
// Roundings are independent, so their squares add.

constexpr float kDeviations = 4;  // of such a distance that the check allows
constexpr bool kIsFloat8 = kType == Type::e4m3 || kType == Type::e5m2;
constexpr float kApproximation = 0x1p-19f;  // of fast activations

struct alignas(8) Estimate {
  float value, variance;
};

// Constants are the same in every kind of data, since a kernel may read them before the one ahead of it ends.
__device__ inline u64 test_bits(const TestInput& input, int which, i64 index, u64 random, Data data) {
  const TensorRule rule = rule_of(which);
  if (rule.slice.skips(index)) return 0xFFFFFFFF >> (32 - 8 * input.array.bytes);
  const float number = rule.is_constant ? test_real({}, 0, mix(mix(which + 1) + index), Data::normal)
                                        : test_real(input, index, random, data);
  return encode(Type(input.array.type), index < rule.scales ? (1 + number / 4) * rule.scale : number * rule.spread);
}

struct Pointers {
  void* at[kTensorCount + 2];  // the tensors, then two arrays of estimates, [channels][images][pixels]
};

// A stage reads one array, and writes the other.
__device__ inline Estimate* estimates(const Pointers& pointers, int stage) {
  return static_cast<Estimate*>(pointers.at[kTensorCount + stage % 2]);
}

__device__ inline float square(float value) { return value * value; }

__device__ inline float margin_of(Estimate estimate) { return kDeviations * sqrtf(estimate.variance); }

// A level is exact, unless it lies near a tie. Several of those may go wrong together, so each counts in full.
__device__ inline Estimate after_rounding(Estimate x, Type type = kType) {
  if (size_of(type) > 1) {
    const float rounding = type == Type::bf16 ? 0x1p-8f : 0x1p-11f;
    return {x.value, x.variance + square(rounding * x.value + (type == Type::f16 ? 0x1p-25f : 0))};
  }
  return {rounded(type, x.value),
          square(rounded(type, x.value + margin_of(x)) - rounded(type, x.value - margin_of(x)))};
}

template <class Formula>
__device__ inline Estimate through(Formula formula, Estimate x, float residual) {
  const float value = formula(x.value, residual), margin = margin_of(x) + kApproximation * fabsf(x.value);
  const float change =
      fmaxf(fabsf(formula(x.value + margin, residual) - value), fabsf(formula(x.value - margin, residual) - value));
  return {value, square(change / kDeviations + kApproximation * (1 + fabsf(x.value) + fabsf(residual)))};
}

__device__ inline void allow(const Pointers& pointers, int tensor, i64 offset, Settings settings, float least,
                             float most) {
  const i64 place = offset - settings.first;
  if (place >= 0 && place < settings.count) static_cast<AllowedReal*>(pointers.at[tensor])[place] = {least, most};
}

__device__ inline float element(const Pointers& pointers, int tensor, i64 index) {
  return load(rule_of(tensor).type, pointers.at[tensor], rule_of(tensor).slice.offset_of(index));
}

__device__ inline void read_input(const Pointers& pointers) {
  constexpr i64 kChannels = Layer0::channels, kPixels = Layer0::in_pixels;
  for (i64 i = thread_index(); i < kChannels * kImages * kPixels; i += thread_count()) {
    const i64 channel = i / (kImages * kPixels), image = i / kPixels % kImages, pixel = i % kPixels;
    Estimate x = {element(pointers, 0,
                          kPlanarInput ? (image * kChannels + channel) * kPixels + pixel
                                       : (image * kPixels + pixel) * kChannels + channel),
                  0};
    if (kHasPrologue) {
      if (kScale >= 0) x.value *= element(pointers, kScale, kScalePerImage * image * kChannels + channel);
      if (kShift >= 0) x.value += element(pointers, kShift, kShiftPerImage * image * kChannels + channel);
      x = through(Prologue(), x, 0);
    }
    if (kLevelType != kType) {
      const float steps = x.value / kLevelScale;
      x.value = rounded(kLevelType, kLevelType == Type::s8 ? rintf(steps) + kZeroPoint : steps) - kZeroPoint;
    }
    estimates(pointers, 0)[i] =
        kHasPrologue || (rule_of(0).type != kType && kLevelType == kType) ? after_rounding(x) : x;
  }
}

// The input pixel that a tap reads for an output pixel, counted through all images, or -1 in the padding.
template <class Layer>
__device__ inline i64 source_of(i64 pixel, i64 tap) {
  i64 source = 0, stride = 1;
#pragma unroll
  for (int i = 2; i >= 0; --i) {
    const Axis axis = Layer::axis(i);
    const i64 cell = pixel % axis.outputs * axis.stride + tap % axis.filter * axis.dilation - axis.pad;
    if (cell < 0 || cell >= axis.size) return -1;
    source += cell * stride;
    stride *= axis.size, pixel /= axis.outputs, tap /= axis.filter;
  }
  return source + pixel * stride;
}

// Adds the products for one pixel, and kCount filters from `first` on. `input(pixel, channel)` gives an Estimate.
template <class Layer, int kCount, class Input>
__device__ inline void add_products(const Pointers& pointers, i64 pixel, i64 first, Input input,
                                    Estimate (&sums)[kCount]) {
  constexpr i64 kGroupChannels = Layer::channels / Layer::groups, kDepth = Layer::taps * kGroupChannels;
  // Tensor cores truncate as they sum, and keep only about 14 bits for 8-bit floats.
  constexpr float kSumming = kIsFloat8 ? 0x1p-10f : 0x1p-16f + kDepth * 0x1p-26f;
  const auto* weights = static_cast<const WeightBits*>(pointers.at[Layer::weights]);
  const i64 first_channel = first / (Layer::filters / Layer::groups) * kGroupChannels;
#pragma unroll 1
  for (i64 tap = 0; tap < Layer::taps; ++tap) {
    const i64 source = source_of<Layer>(pixel, tap);
    if (source < 0) continue;
    constexpr int kRun = kGroupChannels % 8 == 0 ? 8 : 1;
#pragma unroll 1
    for (i64 channel = 0; channel < kGroupChannels; channel += kRun) {
      Vector<WeightBits, kRun> runs[kCount];
      for (int f = 0; f < kCount; ++f) {
        runs[f] = *reinterpret_cast<const Vector<WeightBits, kRun>*>(weights + (first + f) * kDepth +
                                                                     tap * kGroupChannels + channel);
      }
#pragma unroll
      for (int c = 0; c < kRun; ++c) {
        const Estimate x = input(source, first_channel + channel + c);
        const float variance = x.variance + square(kSumming * x.value);
        for (int f = 0; f < kCount; ++f) {
          const float weight = decode(kType, runs[f].at[c]);
          sums[f] = {sums[f].value + weight * x.value, sums[f].variance + square(weight) * variance};
        }
      }
    }
  }
}

struct FromEstimates {
  const Estimate* all;
  i64 pixels;

  __device__ Estimate operator()(i64 pixel, i64 channel) const { return all[channel * pixels + pixel]; }
};

struct FromShortcut {
  const Pointers& pointers;

  __device__ Estimate operator()(i64 pixel, i64 channel) const {
    return {element(pointers, kShortcutInput, pixel * Shortcut::channels + channel), 0};
  }
};

template <class Layer>
__device__ inline void compute_layer(const Pointers& pointers, Settings settings) {
  constexpr int kCount = Layer::filters / Layer::groups % 8 == 0 ? 8 : 1;
  constexpr i64 kPixels = kImages * Layer::out_pixels;
  for (i64 i = thread_index(); i < kPixels * (Layer::filters / kCount); i += thread_count()) {
    const i64 pixel = i % kPixels, first = i / kPixels * kCount;
    Estimate sums[kCount] = {};
    add_products<Layer>(pointers, pixel, first,
                        FromEstimates{estimates(pointers, Layer::number), kImages * Layer::in_pixels}, sums);
    if constexpr (Layer::number == 0 && kShortcutInput >= 0) {
      add_products<Shortcut>(pointers, pixel, first, FromShortcut{pointers}, sums);
    }
    for (int f = 0; f < kCount; ++f) {
      const i64 filter = first + f, index = pixel * Layer::filters + filter;
      const float scale = Layer::has_scale ? element(pointers, Layer::bias, filter) : 1;
      const float bias =
          Layer::has_bias ? element(pointers, Layer::bias, Layer::has_scale * Layer::filters + filter) : 0;
      const Estimate y = through(Layer(), {sums[f].value * scale + bias, sums[f].variance * square(scale)},
                                 Layer::residual >= 0 ? element(pointers, Layer::residual, index) : 0);
      estimates(pointers, Layer::number + 1)[filter * kPixels + pixel] = after_rounding(y, Layer::out_type);
      if (Layer::output < 0) continue;
      const i64 planar =
          (pixel / Layer::out_pixels * Layer::filters + filter) * Layer::out_pixels + pixel % Layer::out_pixels;
      const bool is_planar = kPlanarOutput && Layer::number == Last::number;
      allow(pointers, Layer::output, is_planar ? planar : rule_of(Layer::output).slice.offset_of(index), settings,
            y.value - margin_of(y), y.value + margin_of(y));
    }
  }
}

__device__ inline void compute_pool(const Pointers& pointers, Settings settings) {
  constexpr i64 kPixels = kImages * Pool::out_pixels;
  for (i64 i = thread_index(); i < kPixels * Last::filters; i += thread_count()) {
    const i64 pixel = i % kPixels, filter = i / kPixels;
    float least = -infinity(), most = -infinity();
    for (i64 tap = 0; tap < Pool::taps; ++tap) {
      const i64 source = source_of<Pool>(pixel, tap);
      if (source < 0) continue;
      const Estimate y = estimates(pointers, Last::number + 1)[filter * kImages * Last::out_pixels + source];
      const float margin = size_of(Last::out_type) == 1 ? sqrtf(y.variance) : margin_of(y);
      least = fmaxf(least, y.value - margin);
      most = fmaxf(most, y.value + margin);
    }
    allow(pointers, kPooled, pixel * Last::filters + filter, settings, least, most);
  }
}

// Neighbouring pixels may round alike, so their errors are added as they are.
__device__ inline void compute_moments(const Pointers& pointers, Settings settings) {
  constexpr i64 kPixels = Last::out_pixels;
  for (i64 plane = thread_index(); plane < Last::filters * kImages; plane += thread_count()) {
    const Estimate* ys = estimates(pointers, Last::number + 1) + plane * kPixels;
    double sum = 0, sum_error = 0, squares = 0, squares_error = 0;
#pragma unroll 8
    for (i64 i = 0; i < kPixels; ++i) sum += ys[i].value, sum_error += margin_of(ys[i]) / 2;
    const float mean = sum / kPixels, mean_error = sum_error / kPixels;
#pragma unroll 8
    for (i64 i = 0; i < kPixels * (kVariance >= 0); ++i) {
      const float distance = fabsf(ys[i].value - mean), error = margin_of(ys[i]) / 2;
      squares += square(distance), squares_error += error * (2 * distance + error);
    }
    const float variance = squares / kPixels, variance_error = squares_error / kPixels;
    const i64 index = plane % kImages * Last::filters + plane / kImages;
    allow(pointers, kMean, index, settings, mean - mean_error, mean + mean_error);
    if (kVariance >= 0)
      allow(pointers, kVariance, index, settings, variance - variance_error, variance + variance_error);
  }
}

extern "C" __global__ void __launch_bounds__(256) run_nest(Pointers pointers, Settings settings, int stage) {
  if (stage == 0) read_input(pointers);
  if (stage == 1) compute_layer<Layer0>(pointers, settings);
  if (stage == 2 && Last::number > 0) compute_layer<Layer1>(pointers, settings);
  if (stage == 3 && Last::number > 1) compute_layer<Layer2>(pointers, settings);
  if (stage == Last::number + 2 && kPooled >= 0) compute_pool(pointers, settings);
  if (stage == Last::number + 2 && kMean >= 0) compute_moments(pointers, settings);
}
