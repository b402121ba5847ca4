// Every operation as out[group][row][column] = the sum over depth of a[group][row][depth] b[group][column][depth].
// Each of those four indices gives a term, and an element's offset is the sum of its terms.
//
// | unknown | a | b | row              | column  | depth           |
// | y       | x | w | pixel of y       | filter  | tap and channel |
// | w       | x | y | tap and channel  | filter  | pixel of y      |
// | x       | y | w | pixel of a phase | channel | tap and filter  |

constexpr bool kFindsX = layer::unknown == Unknown::x;
constexpr bool kFindsW = layer::unknown == Unknown::w;

struct Term {
  i64 x, w, y;
  unsigned cell[3];  // in `a`, modulo 2^32
  bool valid;        // the index is within its range

  __device__ i64 a() const { return kFindsX ? y : x; }
  __device__ i64 b() const { return kFindsW ? y : w; }
  __device__ i64 out() const { return kFindsX ? x : kFindsW ? w : y; }
};

// Removes the number's last digit in that base, and returns it.
__device__ inline i64 take_digit(u64& number, u64 base) {
  const u64 digit = number % base;
  number /= base;
  return digit;
}

// The cells of x that leave the same remainders by the strides, and the taps that land on them. Unless x is the
// unknown, there is one phase, with all the taps.
struct Phase {
  int remainder[3], first_tap[3], taps[3];
};

__device__ inline Phase take_phase(u64& number) {
  Phase phase = {};
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const Axis axis = sizes.axes[i];
    phase.taps[i] = axis.filter;
    if (!kFindsX || axis.stride == 1) continue;
    phase.remainder[i] = take_digit(number, axis.stride < axis.size ? axis.stride : axis.size);
    phase.taps[i] = 0;
#pragma unroll 1
    for (i64 tap = 0; tap < axis.filter && tap < axis.tap_step; ++tap) {
      if ((phase.remainder[i] + axis.pad - tap * axis.dilation) % axis.stride != 0) continue;
      phase.first_tap[i] = tap;
      phase.taps[i] = (axis.filter - 1 - tap) / axis.tap_step + 1;
    }
  }
  return phase;
}

__device__ inline Term pixel_term(u64 index, const Phase& phase) {
  Term term = {0, 0, 0, {}, true};
#pragma unroll
  for (int i = 2; i >= 0; --i) {
    const Axis axis = sizes.axes[i];
    const i64 y_cell = take_digit(index, kFindsX ? (axis.size - 1) / axis.stride + 1 : axis.outputs);
    const i64 x_cell = y_cell * axis.stride + (kFindsX ? phase.remainder[i] : -axis.pad);
    term.x += x_cell * sizes.x.cell[i];
    term.y += y_cell * sizes.y.cell[i];
    term.cell[i] = kFindsX ? y_cell : x_cell;
    if (kFindsX && x_cell >= axis.size) term.valid = false;
  }
  term.x += i64(index) * sizes.x.outer;
  term.y += i64(index) * sizes.y.outer;
  if (index >= u64(sizes.batch)) term.valid = false;
  return term;
}

__device__ inline Term channel_term(i64 channel) {
  return {channel * sizes.x.channel, channel * sizes.w.channel, 0, {}, channel < sizes.channels};
}

__device__ inline Term filter_term(i64 filter) {
  return {0, filter * sizes.w.outer, filter * sizes.y.channel, {}, filter < sizes.filters};
}

__device__ inline i64 tap_products() { return kFindsX ? sizes.filters : sizes.channels; }

// Counts in the order of w's memory. The phase must have a tap.
__device__ inline Term tap_term(u64 index, const Phase& phase) {
  const i64 fast_channel = layer::channels_last ? take_digit(index, tap_products()) : 0;
  i64 taps[3];
#pragma unroll
  for (int i = 2; i >= 0; --i) taps[i] = take_digit(index, phase.taps[i]);
  const i64 channel = layer::channels_last ? fast_channel : take_digit(index, tap_products());

  Term term = kFindsX ? filter_term(channel) : channel_term(channel);
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const Axis axis = sizes.axes[i];
    const i64 tap = kFindsX ? phase.first_tap[i] + taps[i] * axis.tap_step : taps[i];
    const i64 shift =
        kFindsX ? (phase.remainder[i] + axis.pad - tap * axis.dilation) / axis.stride : tap * axis.dilation;
    term.w += tap * sizes.w.cell[i];
    term.x += kFindsX ? 0 : shift * sizes.x.cell[i];
    term.y += kFindsX ? shift * sizes.y.cell[i] : 0;
    term.cell[i] = shift;
  }
  term.valid = index == 0;
  return term;
}

__device__ inline Term group_term(i64 group) {
  return {group * sizes.x.group, group * sizes.w.group, group * sizes.y.group, {}, group < sizes.groups};
}

__device__ inline Term row_term(i64 row, const Phase& phase) {
  return kFindsW ? tap_term(row, phase) : pixel_term(row, phase);
}

__device__ inline Term column_term(i64 column) { return kFindsX ? channel_term(column) : filter_term(column); }

__device__ inline Term depth_term(i64 depth, const Phase& phase) {
  return kFindsW ? pixel_term(depth, phase) : tap_term(depth, phase);
}

__device__ inline i64 depth_of(const Phase& phase) {
  return kFindsW ? sizes.depth : tap_products() * phase.taps[0] * phase.taps[1] * phase.taps[2];
}

// Whether they meet in a cell of `a`, and not in its padding.
__device__ inline bool meet_inside(const Term& row, const Term& depth) {
  bool inside = true;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const Axis axis = sizes.axes[i];
    if (axis.filter == 1 && axis.stride == 1 && axis.pad == 0 && axis.size == axis.outputs) continue;
    inside &= row.cell[i] + depth.cell[i] < unsigned(kFindsX ? axis.outputs : axis.size);
  }
  return inside;
}
